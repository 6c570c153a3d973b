"""Times specs beside Stable-Baselines3 and SBX, each on one core, and prints the ratios.

Lockstep is timed as a whole process, bundle written. The peers get their settings from that bundle's spec, so both
sides do the same work.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
import zipfile
from pathlib import Path

PEERS = {"Stable-Baselines3": "stable_baselines3", "SBX": "sbx"}
EPISODES = 20
# Further seeds are timed until they have taken this long.
PATIENCE, MOST_SEEDS = 8.0, 7

# Seconds, and the final return.
Timing = tuple[float, float]


def output_of(*command: object) -> str:
    return subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE, text=True).stdout


def seconds_of(*command: str | Path, allowed: tuple[int, ...] = (0,)) -> float:
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode not in allowed:
        sys.exit(done.stdout + done.stderr)
    return time.perf_counter() - start


def time_ours(trainer: Path, spec: str, options: list[str], bundle: Path) -> Timing:
    """Medians over the seeds from 0 on."""
    seconds: list[float] = []
    returns = []
    while len(seconds) < MOST_SEEDS and sum(seconds) < PATIENCE:
        bundle.unlink(missing_ok=True)
        seconds.append(seconds_of(trainer, "run", spec, "--seed", str(len(seconds)), "--out", bundle, *options))
        scoring = [str(trainer), "eval", str(bundle), "--episodes", str(EPISODES), "--json", "--trust"]
        returns.append(json.loads(subprocess.check_output(scoring, cwd=Path(spec).parent))["runs"][0]["mean"])
    return statistics.median(seconds), statistics.median(returns)


def peak_operations() -> float:
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "peak")
        output_of(os.environ.get("CC", "cc"), "-O2", "-march=native", Path(__file__).with_name("peak.c"), "-o", program)
        return float(output_of(program))


def arithmetic(bundle: zipfile.ZipFile) -> float:
    """Twice the multiply-adds of a run's dense networks. Going backward costs two passes, or one for inputs alone."""
    from safetensors.numpy import load

    def read(name: str) -> bytes:
        return bundle.read(next(entry for entry in bundle.namelist() if entry.endswith(name)))

    def size(network: str) -> int:
        return sum(tensor.size for name, tensor in weights.items() if name.startswith(network) and tensor.ndim == 2)

    spec, weights = tomllib.loads(read("spec.toml").decode()), load(read("model.safetensors"))
    if spec["algorithm"] == "ppo":
        return float(2 * spec["steps"] * (1 + 3 * spec["ppo"]["epochs"]) * (size("actor.") + size("critic.")))
    replay = spec["replay"]
    rows = (spec["steps"] - replay["warmup"]) / replay["collect_steps"] * replay["updates"] * replay["batch"]
    return float(2 * rows * (4 * size("q.") + 4 * size("actor.") + 6 * (size("q1.") + size("q2."))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("specs", nargs="*", help="default: every bench- preset")
    parser.add_argument("--trainer", type=Path, default=Path(__file__).parent.parent / "target/release/trainer")
    parser.add_argument("--device", default="cpu", help="of the torch engine and of Stable-Baselines3")
    parser.add_argument("--engines", nargs="*", choices=["fused", "torch"], default=["fused", "torch"])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    args = parser.parse_args()
    trainer = args.trainer.resolve()

    # Children inherit these, so their thread pools are sized to one core from the start.
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    os.environ |= {"OMP_NUM_THREADS": "1", "LOCKSTEP_PYTHON": sys.executable}
    peak = peak_operations()
    print(f"The core's peak is {peak / 1e9:.0f} GFLOP/s.")
    listed = [line.split()[0] for line in output_of(trainer, "presets").splitlines()]
    for spec in args.specs or [name for name in listed if name.startswith("bench-")]:
        with tempfile.TemporaryDirectory() as folder:
            path, timings = Path(folder, "run.zip"), {}
            for engine in args.engines:
                options = ["--engine", engine, "--device", args.device if engine == "torch" else "cpu"]
                timings[f"Lockstep, {engine}"] = time_ours(trainer, spec, options, path)
            with zipfile.ZipFile(path) as bundle:
                resolved = bundle.extract("spec.toml", folder)
                operations = arithmetic(bundle) if "fused" in args.engines else 0.0
            for name in args.peers:
                options = ["--folder", str(Path(spec).parent), "--device", args.device, "--episodes", str(EPISODES)]
                script = Path(__file__).with_name("peers.py")
                timings[name] = json.loads(output_of(sys.executable, script, PEERS[name], resolved, *options))
        fastest = min((timings[name][0] for name in args.peers), default=0.0)
        print(f"\n{spec:28} {'seconds':>8} {'return':>8} {'of peak':>8} {'over the faster peer':>21}")
        for name, (seconds, score) in timings.items():
            share = f"{operations / seconds / peak:.0%}" if operations else ""
            ratio = f"{fastest / seconds:.1f}x" if fastest else ""
            print(f"{name:28} {seconds:8.3f} {score:8.1f} {share:>8} {ratio:>21}", flush=True)


if __name__ == "__main__":
    main()
