"""Environments as users write them, faults included."""

import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time

import gymnasium
import numpy as np
from gymnasium import spaces

SPACES = {
    "box": spaces.Box(-9, 9, (1,)),
    "discrete": spaces.Discrete(19, start=-9),
    "dict": spaces.Dict(place=spaces.Discrete(19, start=-9), inner=spaces.Dict(scaled=spaces.Box(-9, 9, (1,)))),
    "text": spaces.Text(5),
}


class Walk(gymnasium.Env):
    """Each step in `direction` pays `pay`."""

    action_space = spaces.Discrete(2, start=3)

    def __init__(self, sees="box", direction=1, pay=1.0, chatty=False, fault=None, unseeded=False, tell=None):
        if tell:
            print("told", tell)
        self.sees, self.direction, self.pay, self.chatty = sees, direction, pay, chatty
        self.fault, self.unseeded = fault, unseeded
        self.observation_space = SPACES[sees]

    def observe(self):
        scaled = np.array([self.place / 9], "f4")
        return {"box": scaled, "discrete": self.place, "dict": dict(place=self.place, inner=dict(scaled=scaled))}[
            self.sees
        ]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = random.randint(-4, 4) if self.unseeded else int(self.np_random.integers(-4, 5))
        return self.observe(), {}

    def step(self, action):
        if self.chatty:
            print("stepping")
            os.write(1, b"\x00 from a C library\n")
            assert sys.stdin.read() == ""
        # Only the first worker to get here breaks.
        if self.fault and not os.path.exists("broke"):
            os.mkdir("broke")
            if self.fault == "exit":
                os._exit(7)
            raise ValueError("the cable came loose")
        move = {3: -1, 4: 1}[action]
        self.place += move
        return self.observe(), self.pay * move * self.direction, False, False, {}


gymnasium.register("Walk-v0", Walk, max_episode_steps=5)


class Probe(gymnasium.Env):
    """Four steps with a reward of 1. Each argument adds one behaviour that real environments have."""

    action_space = spaces.Discrete(2, start=1)

    def __init__(self, shape=(1,), reward_shape=(), success=None, seeds_in=None, child=None):
        self.observation_space = spaces.Box(0, 255, tuple(shape), np.uint8 if len(shape) == 3 else np.float32)
        self.reward_shape, self.success, self.seeds_in = reward_shape, success, seeds_in
        if seeds_in == "constructor":
            self.seed_global_generators(0)
        if child == "exec":
            process = subprocess.Popen(["sleep", "600"])
            process.terminate()
            assert process.wait(60) == -signal.SIGTERM
        if child == "fork":
            process = multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,))
            process.start()
            process.terminate()
            process.join(60)
            assert process.exitcode == -signal.SIGTERM
        if child:
            os.kill(os.getpid(), signal.SIGTERM)

    def seed_global_generators(self, seed):
        np.random.seed(seed)
        random.seed(seed)

    def get_observation(self):
        """Each number is its index along the last axis."""
        space = self.observation_space
        return np.broadcast_to(np.arange(space.shape[-1]), space.shape).astype(space.dtype)

    def reset(self, *, seed=None, options=None):
        if self.seeds_in == "reset":
            self.seed_global_generators(seed)
        self.step_count = 0
        return self.get_observation(), {}

    def step(self, action):
        self.step_count += 1
        reward = np.full(self.reward_shape, np.random.normal() + random.random() if self.seeds_in else 1.0)
        info = {self.success["key"]: self.step_count == self.success["step"]} if self.success else {}
        return self.get_observation(), reward, False, False, info


gymnasium.register("Probe-v0", Probe, max_episode_steps=4)
