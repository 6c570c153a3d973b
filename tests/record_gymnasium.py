"""Prints episodes of a Gymnasium environment as JSON, for the tests of the built-in environments."""

import json
import sys

import gymnasium
import numpy as np

# Random play never balances the pole or reaches a goal, so every other episode uses one of these.
SKILLED = {
    "CartPole-v1": lambda seen: int(seen @ [0.1, 0.3, 3.0, 1.0] > 0),
    "Pendulum-v1": lambda seen: np.float32([3 * np.sign(seen[2])]),
    "Acrobot-v1": lambda seen: 2 * int(seen[5] > 0),
    "MountainCar-v0": lambda seen: 2 * int(seen[1] > 0),
}


def episode(env, seed):
    seen, _ = env.reset(seed=seed)
    env.action_space.seed(seed)
    age, over = 0, False
    while not over:
        state = [float(value) for value in env.unwrapped.state]
        action = SKILLED[env.spec.id](seen) if seed % 2 else env.action_space.sample()
        seen, reward, terminated, truncated, _ = env.step(action)
        yield {
            "state": state,
            "age": age,
            "action": np.ravel(action).tolist(),
            "observation": seen.tolist(),
            "reward": float(reward),
            "terminated": terminated,
            "truncated": truncated,
        }
        age, over = age + 1, terminated or truncated


if __name__ == "__main__":
    env = gymnasium.make(sys.argv[1])
    steps = [step for seed in range(20) for step in episode(env, seed)]
    starts = np.array([env.reset()[0] for _ in range(5000)])
    json.dump({"steps": steps, "start_ranges": np.c_[starts.min(0), starts.max(0)].tolist()}, sys.stdout)
