"""Checks through the `trainer` command that runs on a device are bitwise reproducible and fit its memory."""

import argparse
import json
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

GIB = 1 << 30
SPEC_DIRECTORY = Path(__file__).resolve().parent
# A spec, its steps and further settings. Together they reach every layer, optimiser and kind of routing.
CASES: dict[str, tuple[str | Path, int, list[str]]] = {
    "SAC": (SPEC_DIRECTORY / "sac-256.toml", 400, []),
    "convolutions": (SPEC_DIRECTORY / "dqn-pixels.toml", 400, ["optimizer.kind=rmsprop"]),
    "GRU": (SPEC_DIRECTORY / "ppo-recurrent.toml", 16_384, []),
    "splitting and meta-test": ("ppo-mirror-meta", 8192, ["meta.test_from=3072", "splitting.every=8", "gates=[]"]),
    "workers": ("ppo-pendulum", 16_384, ["workers.count=2", "ppo.epochs=1", "gates=[]"]),
}


@dataclass
class Trainer:
    executable: Path
    device: str
    output_directory: Path

    def run_spec(self, spec: str | Path, settings: list[str], *options: str, exit_code: int = 0) -> str:
        """Returns stdout. Any warning fails the check, since a run that has lost its graphs only warns."""
        command = [self.executable, "run", spec, "--engine", "torch", "--device", self.device, *options]
        command += [f"--set={setting}" for setting in settings]
        result = subprocess.run(command, cwd=self.output_directory, capture_output=True, text=True)
        if result.returncode != exit_code or "warning:" in result.stderr:
            raise AssertionError(f"{command} exited with {result.returncode}\n{result.stdout}{result.stderr}")
        return result.stdout


def check_reproducibility(trainer: Trainer, name: str) -> str:
    """Compares four concurrent seeds with the same seeds one at a time, and with them resumed halfway."""
    spec, step_count, settings = CASES[name]

    def train(label: str, steps: int, job_count: int, *options: str) -> str:
        budget = [f"steps={steps}", f"optimizer.schedule_steps={step_count}", "eval.every=0"]
        options = ("--seeds", "0..4", "--jobs", str(job_count), "--out", f"{name} {label}.zip", *options)
        return trainer.run_spec(spec, settings + budget, *options)

    train("concurrent", step_count, 4)
    comparison = ["--baseline", f"{name} concurrent.zip", "--json"]
    train("resumed", step_count // 2, 2)
    reports = [
        train("sequential", step_count, 1, *comparison),
        train("resumed", step_count, 3, "--resume", *comparison),
    ]
    verdicts = [json.loads(report)["verdict"] for report in reports]
    assert verdicts == ["identical"] * 2, verdicts
    with zipfile.ZipFile(trainer.output_directory / f"{name} concurrent.zip") as bundle:
        libraries = json.loads(bundle.read("manifest.json"))["libraries"]
    platform = [libraries[key] for key in ["gpu", "cuda", "cudnn"] if trainer.device != "cpu"]
    return f"{name}: identical with --jobs 4, with --jobs 1 and resumed {platform}"


def check_memory(trainer: Trainer) -> str:
    """Leaves 8 GiB of the device free, then trains runs that fit only in turn, and one that cannot fit."""
    import torch

    free_bytes, _ = torch.cuda.mem_get_info(trainer.device)
    ballast = torch.empty(max(0, free_bytes - 8 * GIB), dtype=torch.uint8, device=trainer.device)

    def train(buffer_gib: float, seeds: str, exit_code: int) -> str:
        settings = ["steps=200", f"replay.capacity={int(buffer_gib * GIB) // (84 * 84)}"]
        options = ["--seeds", seeds, "--out", f"memory-{buffer_gib}.zip"]
        return trainer.run_spec(SPEC_DIRECTORY / "dqn-pixels.toml", settings, *options, exit_code=exit_code)

    train(2.5, "0..6", exit_code=0)
    report = train(12, "0..1", exit_code=1)
    del ballast
    assert "out of GPU memory" in report and "replay.capacity" in report, report
    return f"memory: six runs of 2.5 GiB finish in 8 GiB, and one of 12 GiB fails with\n{report}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trainer", type=Path)
    parser.add_argument("device")
    args = parser.parse_args()
    failure_count = 0
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(len(CASES)) as pool:
        trainer = Trainer(args.trainer.resolve(), args.device, Path(directory))
        checks = [pool.submit(check_reproducibility, trainer, name) for name in CASES]
        if args.device != "cpu":
            # It takes the device's memory, so it runs after the others.
            for check in checks:
                check.exception()
            checks.append(pool.submit(check_memory, trainer))
        for check in checks:
            error = check.exception()
            failure_count += error is not None
            print(f"FAILED: {error!r}" if error else f"ok: {check.result()}")
    sys.exit(1 if failure_count else 0)


if __name__ == "__main__":
    main()
