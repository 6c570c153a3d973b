"""Frames of Atari's size that cost nothing to make, so that the learner alone is timed."""

from typing import Any

import gymnasium
import numpy as np


class Noise(gymnasium.Env):  # type: ignore[misc]
    observation_space = gymnasium.spaces.Box(0, 255, (84, 84, 1), np.uint8)
    action_space = gymnasium.spaces.Discrete(6)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.frames = self.np_random.integers(0, 256, (6, 84, 84, 1), np.uint8)
        return self.frames[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self.frames[action], float(action == 0), False, False, {}


gymnasium.register("Noise-v0", f"{__name__}:Noise", max_episode_steps=50)
