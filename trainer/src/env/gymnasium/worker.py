"""Steps Gymnasium environments for Lockstep's trainer, which starts this with a socket as its standard input.

A message either way is a kind (one byte), a length (four) and that many bytes, little-endian. The socket is moved off
standard input before any other code is imported, so nothing that an environment prints or reads can touch it.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import importlib.metadata
import json
import os
import pickle
import platform
import random
import re
import select
import signal
import struct
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

OPEN, RESET, STEP = range(3)
DONE, RAISED, REFUSED = range(3)
HEADER = struct.Struct("<BI")
# A copy, its seed and its task. Actions to replay may follow.
START = struct.Struct("<III")
# The reward, the ending (none, terminated, truncated) and the success (unknown, no, yes). The observation follows.
OUTCOME = struct.Struct("<dBB")
# Added to the success if only the last step of the episode counts.
LAST_STEP_FLAG = 4

INSTALLS = {
    "gymnasium": "gymnasium",
    "numpy": "gymnasium",
    "ale_py": "ale-py opencv-python-headless",
    "metaworld": "metaworld",
}
SIMULATORS = ("gymnasium", "numpy", "mujoco", "Box2D", "ale_py", "cv2")


class Refusal(Exception):
    """The spec asks for what cannot be had, so that no seed could run."""


class Registered:
    """An environment of Gymnasium's registry. Each of its tasks, if it has any, adds keyword arguments."""

    def __init__(self, request: dict[str, Any]) -> None:
        self.name, self.atari = request["name"], request["atari"]
        # A task's place is its number, which must not depend on the order in which a spec was written.
        tasks = sorted(request["tasks"].items()) + sorted(request["held_out"].items())
        self.names = [name for name, _ in tasks]
        for name, keywords in tasks:
            if not (re.fullmatch(r"[\w-]+", name) and isinstance(keywords, dict) and self.names.count(name) == 1):
                raise Refusal(
                    f"the task {name!r} needs its own name of letters, digits, - and _, and a table of arguments"
                )
        self.held_out = len(request["held_out"])
        self.keywords = [request["kwargs"] | keywords for _, keywords in tasks] or [request["kwargs"]]
        self.versions: dict[str, str] = {}

    def build(self, task: int) -> Any:
        import gymnasium

        if self.atari or self.name.startswith("ALE/"):
            importlib.import_module("ale_py")
        # The wrapper skips frames itself, in order to take the brighter of the last two.
        keywords = ({"frameskip": 1} if self.atari else {}) | self.keywords[task]
        try:
            env = gymnasium.make(self.name, disable_env_checker=True, **keywords)
            return gymnasium.wrappers.AtariPreprocessing(env) if self.atari else env
        except gymnasium.error.Error as error:
            raise Refusal(error) from error

    def start(self, env: Any, task: int, seed: int) -> Any:
        return env.reset(seed=seed)[0]


class MetaWorld:
    """One of Meta-World's benchmarks. It ignores the seed of `reset`, so an episode's seed picks one of its goals."""

    BENCHMARKS = ("MT10", "MT25", "MT50", "ML10", "ML25", "ML45")

    def __init__(self, request: dict[str, Any]) -> None:
        import metaworld

        name = request["name"].split("/", 1)[1]
        if name not in self.BENCHMARKS or request["tasks"] or request["held_out"]:
            raise Refusal(f"Meta-World's task sets are {', '.join(self.BENCHMARKS)}; they take no gymnasium.tasks")
        self.keywords = {"reward_function_version": "v2"} | request["kwargs"]
        # The goals are part of the benchmark, and so the same in every run.
        benchmark = getattr(metaworld, name)(seed=self.keywords.pop("seed", 0))
        self.classes = dict(benchmark.train_classes) | dict(benchmark.test_classes)
        self.names, self.held_out = list(self.classes), len(benchmark.test_classes)
        goals = benchmark.train_tasks + benchmark.test_tasks
        self.goals = [[goal for goal in goals if goal.env_name == name] for name in self.names]
        self.versions = {
            "metaworld": importlib.metadata.version("metaworld"),
            "metaworld reward": self.keywords["reward_function_version"],
        }

    def build(self, task: int) -> Any:
        return self.classes[self.names[task]](**self.keywords)

    def start(self, env: Any, task: int, seed: int) -> Any:
        env.set_task(self.goals[task][seed % len(self.goals[task])])
        return env.reset()[0]


def flattens(space: Any) -> bool:
    from gymnasium import spaces

    if isinstance(space, spaces.Dict):
        return all(map(flattens, space.spaces.values()))
    return isinstance(space, (spaces.Box, spaces.Discrete))


def infer_channel_axis(shape: tuple[int, ...]) -> str:
    """Equal neighbouring sides are the height and the width. Otherwise the shorter outer side is the channel axis."""
    if shape[0] == shape[1]:
        return "last"
    return "first" if shape[1] == shape[2] or shape[0] < shape[2] else "last"


def observer(space: Any, channel_axis: str | None) -> tuple[dict[str, Any], Callable[[Any], bytes]]:
    """What to tell the trainer of the observations, and how to encode one."""
    import numpy as np
    from gymnasium import spaces

    if not flattens(space):
        raise Refusal(f"its observations are {space}; wrap it to give a Box, a Discrete or a Dict of those")
    if not isinstance(space, spaces.Box):
        return {"length": spaces.flatdim(space)}, lambda seen: np.asarray(spaces.flatten(space, seen), "<f4").tobytes()
    told: dict[str, Any] = {"length": spaces.flatdim(space)}
    if len(space.shape) not in (2, 3):
        return told, lambda seen: np.asarray(seen, "<f4").tobytes()
    shape = (1, *space.shape)[-3:]
    is_channels_last = len(space.shape) == 3 and (channel_axis or infer_channel_axis(shape)) == "last"
    # The trainer takes the channels first.
    order = (2, 0, 1) if is_channels_last else (0, 1, 2)
    told |= {
        "image": [shape[axis] for axis in order],
        "bytes": bool(space.dtype == np.uint8),
        "is_channels_last": is_channels_last,
    }
    kind = "u1" if told["bytes"] else "<f4"
    return told, lambda seen: np.asarray(seen, kind).reshape(shape).transpose(order).tobytes()


def actor(space: Any) -> tuple[dict[str, Any], Callable[[bytes], Any]]:
    """What to tell the trainer of the actions, and how to decode a run of them."""
    import numpy as np
    from gymnasium import spaces

    if isinstance(space, spaces.Discrete):
        first = int(space.start)
        description = {"choices": int(space.n), "first_action": first}
        return description, lambda sent: [first + int(index) for index in memoryview(sent).cast("f")]
    if not (isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating)):
        raise Refusal(f"its actions are {space}; wrap it to take a Discrete, or a Box of floats")
    # JSON has no infinity.
    largest = float(np.finfo("f4").max)
    bounds = np.stack([space.low.ravel(), space.high.ravel()], 1).astype("f8").clip(-largest, largest).tolist()
    return {"bounds": bounds}, lambda sent: np.frombuffer(sent, "<f4").astype(space.dtype).reshape(-1, *space.shape)


def convert_reward(reward: Any) -> float:
    """Accepts a number, or an array or tensor with one element."""
    if isinstance(reward, (float, int)):
        return reward
    import numpy as np

    values = np.ravel(reward.tolist() if hasattr(reward, "tolist") else reward)
    if values.size != 1:
        raise ValueError(f"the reward has {values.size} elements, expected 1; wrap the environment to return a scalar")
    return float(values[0])


class GlobalGenerator:
    """Gives each copy its own state of a process-wide generator: NumPy's or that of `random`.

    Copies in one process would otherwise draw from one stream, and results would depend on `gymnasium.workers`.
    Swapping states is slower than a simple environment's step, so it starts only when an import, a constructor or a
    reset is seen to change the state. A generator that none of them seeds is not reproducible in any case.
    """

    def __init__(self, module: Any, get_state: Callable[[], Any], set_state: Callable[[Any], None]) -> None:
        self.module, self.get_state, self.set_state = module, get_state, set_state
        self.is_used = False
        self.active_slot: int | None = None
        self.states: dict[int, Any] = {}
        self.base_seed = 0

    @contextlib.contextmanager
    def detect_use(self) -> Iterator[None]:
        before = None if self.is_used else pickle.dumps(self.get_state())
        yield
        self.is_used = self.is_used or pickle.dumps(self.get_state()) != before

    def sample_base_seed(self) -> None:
        """It is the same in every worker if an import or a constructor has seeded the generator, and random if not."""
        self.base_seed = int(self.module.random() * 2**32)

    def activate(self, slot: int | None) -> None:
        """Saves the active copy's state and restores that of `slot`. Draws under None affect no copy."""
        if self.is_used and slot != self.active_slot:
            if self.active_slot is not None:
                self.states[self.active_slot] = self.get_state()
            if slot is not None:
                self.set_state(self.states[slot])
        self.active_slot = slot

    def start_episode(self, slot: int, seed: int) -> None:
        if slot not in self.states:
            self.activate(None)
            self.module.seed(self.base_seed ^ seed)
            self.states[slot] = self.get_state()
        self.activate(slot)


def create_global_generators() -> list[GlobalGenerator]:
    import numpy as np

    return [
        GlobalGenerator(np.random, np.random.get_state, np.random.set_state),
        GlobalGenerator(random, random.getstate, random.setstate),
    ]


class Copies:
    def __init__(self, request: dict[str, Any]) -> None:
        sys.path.insert(0, request["folder"])
        self.save_memory = request["save_memory"]
        self.channel_axis = request["channels"]
        self.time_limits: set[int | None] = set()
        # The copies whose current episode has reported `is_success`.
        self.slots_with_is_success: set[int] = set()
        # Each copy's task and simulator, once it has an episode; and by task, the simulators that no copy is using.
        self.playing: dict[int, tuple[int, Any]] = {}
        self.idle: dict[int, list[Any]] = {}
        try:
            self.generators = create_global_generators()
            with self.detect_generator_use():
                is_meta_world = request["name"].startswith("Meta-World/")
                self.family = MetaWorld(request) if is_meta_world else Registered(request)
                shapes = [self.inspect(task) for task in range(len(self.family.names) or 1)]
        except ModuleNotFoundError as error:
            package = INSTALLS.get(error.name or "")
            remedy = (
                f"run `{sys.executable} -m pip install {package}`" if package else "install it or put it by the spec"
            )
            raise Refusal(f"{error}; {remedy}, or set LOCKSTEP_PYTHON to an interpreter that has it") from error
        except TypeError as error:
            if "unexpected keyword argument" not in str(error):
                raise
            raise Refusal(f"{str(error).split(' was raised from')[0]}; check gymnasium.kwargs") from error
        if any(shape != shapes[0] for shape in shapes):
            raise Refusal("its tasks differ in their observations or actions; wrap them to agree")
        for generator in self.generators:
            generator.sample_base_seed()
        # The Atari wrapper takes several of the frames that the limit counts in one step.
        is_time_limit_known = len(self.time_limits) == 1 and not request["atari"]
        versions = {
            name: str(getattr(sys.modules[name], "__version__", "?")) for name in SIMULATORS if name in sys.modules
        }
        self.greeting = shapes[0] | {
            "tasks": self.family.names,
            "held_out": self.family.held_out,
            "time_limit": self.time_limits.pop() if is_time_limit_known else None,
            "versions": versions | self.family.versions | {"python": platform.python_version()},
        }
        # The last reply of each copy whose episode is over. Such a copy stands still until it is reset.
        self.ended: list[bytes | None] = [None] * request["count"]

    @contextlib.contextmanager
    def detect_generator_use(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for generator in self.generators:
                stack.enter_context(generator.detect_use())
            yield

    def inspect(self, task: int) -> dict[str, Any]:
        """Builds a task now, so that one which cannot be built is refused before any training."""
        env = self.family.build(task)
        observations, self.encode = observer(env.observation_space, self.channel_axis)
        actions, self.decode = actor(env.action_space)
        time_limit = getattr(getattr(env, "spec", None), "max_episode_steps", None)
        self.time_limits.add(int(time_limit) if time_limit and 0 < time_limit < 2**32 else None)
        self.put_by(task, env)
        return observations | actions

    def put_by(self, task: int, env: Any) -> None:
        if self.save_memory:
            env.close()
            # A simulator that refers to itself would otherwise hold its memory until some later collection.
            gc.collect()
        else:
            self.idle.setdefault(task, []).append(env)

    def simulator(self, slot: int, task: int) -> Any:
        if slot in self.playing and self.playing[slot][0] == task:
            return self.playing[slot][1]
        # Whether a simulator is built or reused depends on the other copies, so its constructor gets no copy's state.
        for generator in self.generators:
            generator.activate(None)
        if slot in self.playing:
            self.put_by(*self.playing.pop(slot))
        self.playing[slot] = task, self.idle[task].pop() if self.idle.get(task) else self.family.build(task)
        return self.playing[slot][1]

    def close(self) -> None:
        for env in [env for _, env in self.playing.values()] + [env for envs in self.idle.values() for env in envs]:
            env.close()

    def encode_success(self, slot: int, info: dict[str, Any]) -> int:
        """Meta-World's `success` counts at any step, and Stable-Baselines3's `is_success` only at the last."""
        if (success := info.get("success")) is not None:
            return 1 + bool(success)
        if (success := info.get("is_success")) is not None:
            self.slots_with_is_success.add(slot)
        return LAST_STEP_FLAG + 1 + bool(success) if slot in self.slots_with_is_success else 0

    def advance(self, slot: int, action: Any) -> bytes:
        if ended := self.ended[slot]:
            return ended
        for generator in self.generators:
            if generator.is_used:
                generator.activate(slot)
        seen, reward, terminated, truncated, info = self.playing[slot][1].step(action)
        ending = 1 if terminated else 2 if truncated else 0
        reply = OUTCOME.pack(convert_reward(reward), ending, self.encode_success(slot, info)) + self.encode(seen)
        if ending:
            self.ended[slot] = reply
        return reply

    def step(self, sent: bytes) -> bytes:
        return b"".join([self.advance(slot, action) for slot, action in enumerate(self.decode(sent))])

    def reset(self, sent: bytes) -> bytes:
        slot, seed, task = START.unpack_from(sent)
        self.ended[slot] = None
        self.slots_with_is_success.discard(slot)
        env = self.simulator(slot, task)
        for generator in self.generators:
            generator.start_episode(slot, seed)
        with self.detect_generator_use():
            reply = OUTCOME.pack(0, 0, 0) + self.encode(self.family.start(env, task, seed))
        for action in self.decode(sent[START.size :]):
            reply = self.advance(slot, action)
        return reply


def revive(table: dict[str, Any]) -> Any:
    return float(table["$float"]) if "$float" in table else table


def serve(socket: int) -> None:
    with open(socket, "rb", closefd=False) as requests, open(socket, "wb", closefd=False) as replies:
        copies = None
        # A blocked read is also woken when the trainer takes a reply. No request comes before the last is answered, so
        # none waits unseen in the reader's buffer.
        arrivals = select.poll()
        arrivals.register(socket, select.POLLIN)
        while arrivals.poll() and (header := requests.read(HEADER.size)):
            kind, length = HEADER.unpack(header)
            sent, status = requests.read(length), DONE
            try:
                if copies is None:
                    copies = Copies(json.loads(sent, object_hook=revive))
                    reply = json.dumps(copies.greeting).encode()
                else:
                    reply = copies.step(sent) if kind == STEP else copies.reset(sent)
            except Refusal as refusal:
                status, reply = REFUSED, str(refusal).encode(errors="replace")
            except Exception as error:
                summary = f"{type(error).__name__}: {error}".splitlines()[0]
                status, reply = RAISED, f"{summary}\n{traceback.format_exc()}".encode(errors="replace")
            replies.write(HEADER.pack(status, len(reply)) + reply)
            replies.flush()
    if copies:
        copies.close()


def survive_sigterm() -> None:
    """A scheduler signals every process of a job, and the trainer needs a few more steps to reach a checkpoint.

    A simulator's subprocesses must still end on SIGTERM. `exec` resets a handler, though it would keep `SIG_IGN`, and
    a fork hook resets it in children that do not call `exec`.
    """

    def ignore_signal(number: int, frame: Any) -> None:
        pass

    # Blocked across the fork, a signal that arrives before the child has reset its handler is not lost.
    def block_sigterm() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def unblock_sigterm() -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

    def reset_child_handler() -> None:
        if signal.getsignal(signal.SIGTERM) is ignore_signal:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        unblock_sigterm()

    signal.signal(signal.SIGTERM, ignore_signal)
    signal.siginterrupt(signal.SIGTERM, False)
    os.register_at_fork(before=block_sigterm, after_in_parent=unblock_sigterm, after_in_child=reset_child_handler)


def main() -> None:
    survive_sigterm()
    socket = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with contextlib.suppress(ConnectionError):  # The trainer was killed, and there is nobody to tell.
        serve(socket)
    # The trainer takes the end of the socket to mean that the environments are closed.
    os.close(socket)


if __name__ == "__main__":
    main()
