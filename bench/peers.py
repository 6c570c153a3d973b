"""Trains a resolved Lockstep spec in Stable-Baselines3 or SBX, and prints the seconds and the final return as JSON.

Only `learn` is timed, without the imports. For SBX that includes its compilation.
"""

import argparse
import importlib
import json
import sys
import time
import tomllib
from pathlib import Path
from typing import Any

Spec = dict[str, Any]


def environment(spec: Spec, seed: int, logs: str | None) -> Any:
    import gymnasium
    from stable_baselines3.common import env_util, vec_env

    env: Any = env_util.make_vec_env(lambda: gymnasium.make(spec["env"]), spec["envs"], seed=seed, monitor_dir=logs)
    if spec["frames"] > 1:
        env = vec_env.VecFrameStack(env, spec["frames"])
    wanted = spec.get("normalize", {})
    if any(wanted.values()):
        env = vec_env.VecNormalize(
            env, norm_obs=wanted["observations"], norm_reward=wanted["rewards"], gamma=spec["gamma"]
        )
    return env


def settings(spec: Spec) -> dict[str, Any]:
    common = dict(learning_rate=spec["optimizer"]["learning_rate"], gamma=spec["gamma"])
    if spec["algorithm"] == "ppo":
        ppo = spec["ppo"]
        return common | dict(n_steps=ppo["rollout_steps"], batch_size=ppo["minibatch"], n_epochs=ppo["epochs"])
    replay = spec["replay"]
    common |= dict(
        batch_size=replay["batch"],
        buffer_size=replay["capacity"],
        learning_starts=replay["warmup"],
        train_freq=replay["collect_steps"],
        gradient_steps=replay["updates"],
    )
    if spec["algorithm"] == "sac":
        return common | dict(ent_coef=f"auto_{spec['sac']['temperature']}")
    return common | dict(
        target_update_interval=spec["dqn"]["target_every"],
        exploration_fraction=spec["dqn"]["exploration_steps"] / spec["steps"],
        exploration_final_eps=spec["dqn"]["final_epsilon"],
    )


def policy(package: str, spec: Spec) -> tuple[str, str, str, dict[str, Any]]:
    """The package, the algorithm, the policy and its arguments."""
    network, algorithm = spec["network"], spec["algorithm"].upper()
    if package == "sbx":
        activation = getattr(importlib.import_module("jax.nn"), network["activation"])
    else:
        activation = getattr(importlib.import_module("torch.nn"), dict(tanh="Tanh", relu="ReLU")[network["activation"]])
    arguments = dict(net_arch=network["hidden"], activation_fn=activation)
    if algorithm == "PPO":
        arguments["log_std_init"] = network["log_std_init"]
    if network.get("conv"):
        # Its encoder is that of the Atari paper, and ends with the dense layer of 512.
        return package, algorithm, "CnnPolicy", arguments | dict(net_arch=[])
    if network.get("gru"):
        # It has an LSTM where Lockstep has a GRU.
        memory = dict(lstm_hidden_size=network["gru"], shared_lstm=True, enable_critic_lstm=False)
        return "sb3_contrib", "RecurrentPPO", "MlpLstmPolicy", arguments | memory
    return package, algorithm, "MlpPolicy", arguments


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", choices=["stable_baselines3", "sbx"])
    parser.add_argument("spec", type=Path)
    parser.add_argument("--folder", default=".", help="where the environment's module is")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--logs", help="write monitor files to this folder, and play no episodes afterwards")
    args = parser.parse_args()
    sys.path.insert(0, args.folder)
    from stable_baselines3.common.evaluation import evaluate_policy

    spec = tomllib.loads(args.spec.read_text())
    package, algorithm, name, arguments = policy(args.package, spec)
    env = environment(spec, args.seed, args.logs)
    make = getattr(importlib.import_module(package), algorithm)
    agent = make(name, env, policy_kwargs=arguments, seed=args.seed, device=args.device, **settings(spec))
    start = time.perf_counter()
    agent.learn(spec["steps"])
    seconds = time.perf_counter() - start
    score = None if args.logs else float(evaluate_policy(agent, agent.get_env(), args.episodes)[0])
    print(json.dumps([seconds, score]))


if __name__ == "__main__":
    main()
