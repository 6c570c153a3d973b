"""Trains a SAC spec in Rejax, all seeds in one `vmap`, and prints the seconds of compilation and training as JSON."""

import argparse
import json
import time
import tomllib
from pathlib import Path

import jax
import rejax


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spec", type=Path)
    parser.add_argument("seed_count", type=int)
    args = parser.parse_args()
    spec = tomllib.loads(args.spec.read_text())
    algorithm = rejax.SAC.create(
        env=spec["env"],
        total_timesteps=spec["steps"],
        buffer_size=spec["steps"],
        fill_buffer=spec["replay"]["warmup"],
        batch_size=spec["replay"]["batch"],
        hidden_layer_sizes=tuple(spec["network"]["hidden"]),
        agent_kwargs={"activation": "relu"},
        # Rejax always evaluates at the end; this makes it the only evaluation.
        eval_freq=spec["steps"],
        skip_initial_evaluation=True,
    )
    keys = jax.random.split(jax.random.PRNGKey(0), args.seed_count)
    start_time = time.perf_counter()
    train = jax.jit(jax.vmap(algorithm.train)).lower(keys).compile()
    compiled_time = time.perf_counter()
    jax.block_until_ready(train(keys))
    print(json.dumps([compiled_time - start_time, time.perf_counter() - compiled_time]))


if __name__ == "__main__":
    main()
