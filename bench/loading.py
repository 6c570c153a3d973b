"""Times `trainer show` beside TensorBoard's Rust loader on the same event files, and prints the ratio and the memory.

Lockstep is timed as a whole process, checksums verified. TensorBoard's figure is the load cycle that its data server
reports, with every point kept and, as is its default, no checksum verified.
"""

import argparse
import json
import os
import re
import statistics
import struct
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import tensorboard_data_server
from numpy.typing import NDArray

Rows = NDArray[np.uint8]

CASTAGNOLI = 0x82F63B78
STEPS_A_POINT = 100


def checksums(rows: Rows) -> Rows:
    """The masked CRC-32C of each row, as an event file stores it."""
    table = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        table = (table >> 1) ^ (table & 1) * np.uint32(CASTAGNOLI)
    crc = np.full(len(rows), 0xFFFFFFFF, dtype=np.uint32)
    for column in rows.T:
        crc = table[(crc ^ column) & 0xFF] ^ (crc >> 8)
    crc = ~crc
    return as_bytes(((crc >> 15) | (crc << 17)) + np.uint32(0xA282EAD8), "<u4")


def as_bytes(numbers: NDArray[np.generic], dtype: str) -> Rows:
    return numbers.astype(dtype).view(np.uint8).reshape(len(numbers), -1)


def side_by_side(count: int, *parts: bytes | Rows) -> Rows:
    arrays = [np.frombuffer(part, dtype=np.uint8) if isinstance(part, bytes) else part for part in parts]
    return np.hstack([np.broadcast_to(array, (count, array.shape[-1])) for array in arrays])


def records(payloads: Rows) -> Rows:
    length = side_by_side(1, struct.pack("<Q", payloads.shape[1]))
    return side_by_side(len(payloads), length, checksums(length), payloads, checksums(payloads))


def scalar_events(tag: bytes, steps: NDArray[np.int64], width: int, values: NDArray[np.float64]) -> Rows:
    """One event a row, for steps whose varints all have `width` bytes."""
    varints = np.stack([(steps >> 7 * at) & 0x7F | (0x80 if at < width - 1 else 0) for at in range(width)], axis=1)
    summary = bytes([0x2A, len(tag) + 9, 0x0A, len(tag) + 7, 0x0A, len(tag)]) + tag + b"\x15"
    clock = as_bytes(1.7e9 + steps / STEPS_A_POINT, "<f8")
    return side_by_side(len(steps), b"\x09", clock, b"\x10", varints.astype(np.uint8), summary, as_bytes(values, "<f4"))


def write_run(folder: Path, seed: int, series: int, points: int) -> None:
    """Noisy learning curves, one scalar an event, as PyTorch's writer logs them."""
    noise = np.random.default_rng(seed)
    tags = [b"eval/return"] + [b"train/metric_%d" % index for index in range(1, series)]
    steps = np.arange(1, points + 1, dtype=np.int64) * STEPS_A_POINT
    folder.mkdir(parents=True)
    with open(folder / "events.out.tfevents.1700000000.bench", "wb") as file:
        file.write(records(side_by_side(1, b"\x09" + struct.pack("<d", 1.7e9) + b"\x1a\x0dbrain.Event:2")).tobytes())
        for width in range(1, 9):
            some = steps[(steps >> 7 * (width - 1) > 0) & (steps >> 7 * width == 0)]
            if len(some):
                level = 500 * some / (some + steps[-1] / 10)
                columns = [records(scalar_events(tag, some, width, noise.normal(level, 20))) for tag in tags]
                file.write(np.hstack(columns).tobytes())


def time_ours(trainer: Path, folder: Path) -> tuple[float, int]:
    """Seconds, and the most bytes that were resident."""
    start = time.perf_counter()
    process = subprocess.Popen([trainer, "show", folder], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("trainer show failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024


def time_tensorboard(folder: Path) -> float:
    options = ["--host=127.0.0.1", "--port=0", "--reload=once", "--samples-per-plugin=scalars=all", "--verbose"]
    command = [tensorboard_data_server.server_binary(), "--logdir", str(folder), *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as server:
        cycles = (re.search(r"Finished load cycle \(([\d.]+)(m?)s\)", line) for line in server.stderr or [])
        cycle = next(filter(None, cycles), None)
        server.terminate()
    if cycle is None:
        raise SystemExit("TensorBoard's loader ended before it had loaded")
    return float(cycle[1]) / (1000 if cycle[2] else 1)


def measure(trainer: Path, folder: Path, repeats: int) -> None:
    shown = subprocess.run([trainer, "show", folder, "--json"], check=True, capture_output=True).stdout
    runs = json.loads(shown)["runs"]
    if any(run["findings"] for run in runs):
        raise SystemExit("the logs are not sound; `trainer show` says why")
    points = sum(series["points"] for run in runs for series in run["series"])
    # Taking turns spreads any drift in the machine's speed over both.
    rounds = [(*time_ours(trainer, folder), time_tensorboard(folder)) for _ in range(repeats)]
    ours, memory, theirs = (statistics.median(column) for column in zip(*rounds, strict=True))
    print(f"{len(runs)} runs, {points:,} points, median of {repeats}")
    print(f"trainer show  {ours:.3f} s, {memory / points:.1f} bytes a point")
    print(f"TensorBoard   {theirs:.3f} s, {theirs / ours:.1f} times as long")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trainer", type=Path, default=Path(__file__).parent.parent / "target/release/trainer")
    parser.add_argument("--logs", type=Path, help="time this folder of event files, and write none")
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--series", type=int, default=10)
    parser.add_argument("--points", type=int, default=10_000, help="in each series")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(0 if options.logs else options.runs):
            write_run(Path(scratch, f"seed_{seed}"), seed, options.series, options.points)
        measure(options.trainer, options.logs or Path(scratch), options.repeats)


if __name__ == "__main__":
    main()
