"""Trains PPO with Stable-Baselines3. Nothing in it knows of Lockstep: it takes a seed, and logs to a folder."""

import argparse
from pathlib import Path

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--logdir", type=Path, required=True)
    parser.add_argument("--env", default="CartPole-v1")
    parser.add_argument("--steps", type=int, default=16_384)
    parser.add_argument("--gamma", type=float, default=0.98)
    args = parser.parse_args()

    # Seeds run side by side, a core each. A fixed number of threads also fixes the order of torch's sums.
    torch.set_num_threads(1)
    envs = make_vec_env(args.env, n_envs=8, seed=args.seed)
    model = PPO(
        "MlpPolicy",
        envs,
        n_steps=64,
        batch_size=256,
        gamma=args.gamma,
        learning_rate=1e-3,
        device="cpu",
        seed=args.seed,
    )
    model.set_logger(configure(str(args.logdir), ["stdout", "csv"]))
    model.learn(args.steps)
    # The model's file is the only place where Stable-Baselines3 records its settings, seed and versions.
    model.save(args.logdir / "model.zip")


if __name__ == "__main__":
    main()
