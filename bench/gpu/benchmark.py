"""Times Lockstep on a GPU beside its peers, one program at a time, and prints the ratios.

Lockstep is timed as a whole process, with its bundle written. Each peer is timed both ways: as a whole process, and on
its training call alone, which for Rejax includes its compilation.
"""

import argparse
import csv
import json
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path

from training import output_of

SPEC_DIRECTORY = Path(__file__).resolve().parent
SEED_COUNT = 10
SB3_WORKLOADS = ["dqn-pixels", "ppo-recurrent", "sac-wide"]


@dataclass
class Timing:
    process_seconds: float
    # Over the second half of a run, as the median over runs.
    step_seconds: float


def time_process(*command: object) -> tuple[float, str]:
    """Returns the seconds and the stdout of `command`."""
    start_time = time.perf_counter()
    output = output_of(*command)
    return time.perf_counter() - start_time, output


def time_trainer(trainer: Path, bundle: Path, spec: str | Path, *options: str) -> Timing:
    start_time = time.perf_counter()
    result = subprocess.run(
        [trainer, "run", spec, "--out", bundle, "--force", *options], capture_output=True, text=True
    )
    process_seconds = time.perf_counter() - start_time
    # A run that has lost its graphs only warns.
    if result.returncode or "warning:" in result.stderr:
        sys.exit(result.stdout + result.stderr)
    points_by_run: dict[str, list[tuple[int, float]]] = {}
    for row in csv.DictReader(output_of(trainer, "export", bundle, "--series", "train/updates").splitlines()):
        points_by_run.setdefault(row["run"], []).append((int(row["step"]), float(row["wall_time"])))
    step_seconds = []
    for points in points_by_run.values():
        middle_step, middle_time = points[(len(points) - 1) // 2]
        last_step, last_time = points[-1]
        step_seconds.append((last_time - middle_time) / (last_step - middle_step))
    return Timing(process_seconds, statistics.median(step_seconds))


def print_row(label: str, own_time: float, peer: str, peer_time: float, unit: str = "s") -> None:
    print(f"{label:34}{own_time:8.3f} {unit:2}  {peer:38}{peer_time:8.3f} {unit:2}{peer_time / own_time:7.1f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trainer", type=Path)
    parser.add_argument("device")
    parser.add_argument("--peers", nargs="*", choices=["Rejax", "SB3"], default=["Rejax", "SB3"])
    parser.add_argument(
        "--step-peer",
        metavar="NAME=COMMAND",
        help="a further peer for sac-256, such as LeanRL; COMMAND prints its steady seconds per step on its last line",
    )
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as directory:
        bundle = Path(directory, "run.zip")
        for name in ["sac-256", *SB3_WORKLOADS]:
            spec = SPEC_DIRECTORY / f"{name}.toml"
            options = ["--device", args.device, "--seeds"]
            population = time_trainer(args.trainer, bundle, spec, *options, f"0..{SEED_COUNT}")
            timings = [time_trainer(args.trainer, bundle, spec, *options, f"{seed}..{seed + 1}") for seed in range(3)]
            seconds = statistics.median(timing.process_seconds for timing in timings)
            step_ms = 1e3 * statistics.median(timing.step_seconds for timing in timings)
            population_step_ms = 1e3 * population.step_seconds
            print_row(f"{name}, ten seeds", population.process_seconds, "ten times one seed", SEED_COUNT * seconds)
            print_row(
                f"{name}, ten seeds, a step", population_step_ms, "ten times one seed", SEED_COUNT * step_ms, "ms"
            )

            if name == "sac-256" and args.step_peer:
                peer, command = args.step_peer.split("=", 1)
                peer_step_ms = 1e3 * float(output_of(*shlex.split(command)).splitlines()[-1])
                print_row(f"{name}, one seed, a step", step_ms, peer, peer_step_ms, "ms")
            if name == "sac-256" and "Rejax" in args.peers:
                peer_seconds, output = time_process(sys.executable, SPEC_DIRECTORY / "rejax_sac.py", spec, SEED_COUNT)
                compile_seconds, train_seconds = json.loads(output)
                for peer, peer_time in [
                    ("Rejax, whole process", peer_seconds),
                    ("Rejax, compilation and training", compile_seconds + train_seconds),
                    ("Rejax, training alone", train_seconds),
                ]:
                    print_row(f"{name}, ten seeds", population.process_seconds, peer, peer_time)
            if name in SB3_WORKLOADS and "SB3" in args.peers:
                with zipfile.ZipFile(bundle) as archive:
                    resolved_spec = archive.extract("spec.toml", directory)
                command_line = [sys.executable, SPEC_DIRECTORY.parent / "peers.py", "stable_baselines3", resolved_spec]
                command_line += ["--folder", SPEC_DIRECTORY, "--device", args.device, "--episodes", "1"]
                peer_seconds, output = time_process(*command_line)
                print_row(f"{name}, one seed", seconds, "Stable-Baselines3, whole process", peer_seconds)
                print_row(f"{name}, one seed", seconds, "Stable-Baselines3, `learn` alone", json.loads(output)[0])


if __name__ == "__main__":
    main()
