"""Times `trainer diff` beside what it replaces, and prints the ratios.

On small inputs that is a script of TensorBoard's Python reader and SciPy's Welch test; both are whole processes. On
large ones it is TensorBoard's Rust loader, which only loads the two sides and compares nothing.
"""

import argparse
import statistics
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

from loading import time_tensorboard, write_run
from training import seconds_of

# The exit codes of pass, regressed and inconclusive.
VERDICTS = (0, 1, 3)


def race(title: str, diff: list[str | Path], peer: str, time_peer: Callable[[], float], repeats: int) -> None:
    rounds = [(seconds_of(*diff, allowed=VERDICTS), time_peer()) for _ in range(repeats)]
    ours, theirs = (statistics.median(column) for column in zip(*rounds, strict=True))
    print(f"{title}, median of {repeats}")
    print(f"trainer diff            {ours:.4f} s")
    print(f"{peer:23} {theirs:.4f} s, {theirs / ours:.1f} times as long", flush=True)


def small(trainer: Path, folder: Path, repeats: int) -> None:
    for side, seeds in (("baseline", "0..10"), ("new", "10..20")):
        seconds_of(trainer, "run", "ppo-cartpole", "--seeds", seeds, "--out", folder / f"{side}.zip")
        with zipfile.ZipFile(folder / f"{side}.zip") as bundle:
            bundle.extractall(folder / side)
    script = Path(__file__).with_name("welch.py")
    race(
        "Two bundles of ten runs of ppo-cartpole",
        [trainer, "diff", folder / "baseline.zip", folder / "new.zip"],
        "TensorBoard and SciPy",
        lambda: seconds_of(sys.executable, script, folder / "baseline", folder / "new"),
        repeats,
    )


def large(trainer: Path, folder: Path, repeats: int) -> None:
    for seed in range(50):
        write_run(folder / ("new" if seed % 2 else "baseline") / f"seed_{seed}", seed, series=10, points=10_000)
    race(
        "Two folders of 25 runs, 5,000,000 points in all",
        [trainer, "diff", folder / "baseline", folder / "new"],
        "TensorBoard's loader",
        lambda: time_tensorboard(folder),
        repeats,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trainer", type=Path, default=Path(__file__).parent.parent / "target/release/trainer")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    for measure in (small, large):
        with tempfile.TemporaryDirectory() as scratch:
            measure(options.trainer, Path(scratch), options.repeats)


if __name__ == "__main__":
    main()
