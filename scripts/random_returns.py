"""Prints rows for `shared/src/metrics/random.rs`: the mean return of 100 random episodes, seeded 0 to 99."""

import statistics

import ale_py
import gymnasium

CONTROL = ["MountainCarContinuous-v0", "Pendulum-v1"]
BOX2D = ["LunarLander-v3", "LunarLanderContinuous-v3"]
MUJOCO = ["Ant", "HalfCheetah", "Hopper", "Humanoid", "InvertedPendulum", "Reacher", "Walker2d"]


def episode_return(env: gymnasium.Env[object, object], seed: int) -> float:
    env.reset(seed=seed)
    env.action_space.seed(seed)
    total, ended = 0.0, False
    while not ended:
        _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
        total, ended = total + float(reward), terminated or truncated
    return total


def main() -> None:
    gymnasium.register_envs(ale_py)
    for name in sorted(["ALE/Pong-v5", *CONTROL, *BOX2D, *(f"{body}-v{n}" for body in MUJOCO for n in (4, 5))]):
        with gymnasium.make(name) as env:
            print(f'    ("{name}", {statistics.fmean(episode_return(env, seed) for seed in range(100)):.2f}),')


if __name__ == "__main__":
    main()
