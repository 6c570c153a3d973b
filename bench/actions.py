"""Times each thing that a user does in the viewer, on a usual input and on very large ones of five shapes.

An action is timed from its event until the worker has answered every request and every chart on screen holds its
picture. Beside that stands the longest frame, for which the page did not respond. `--scale 0.1` makes the large inputs
a tenth of the size, which shows what grows faster than its input.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from playwright.sync_api import Locator, Page, sync_playwright

from viewer import FLAGS, ROOT, SETTLING_MS, serving

Action = tuple[str, Locator, Callable[[Locator], object]]

SEARCH = """
algorithm = "ppo"
env = "CartPole-v1"
steps = 128
envs = 1
seeds = "0..2"
network.hidden = [4]
ppo = { rollout_steps = 32, minibatch = 32, epochs = 1 }
eval = { every = 32, episodes = 1 }
search.trials = TRIALS
search.space = { gamma = { uniform = [0.5, 1] }, optimizer.learning_rate = { log_uniform = [1e-5, 1e-1] } }
"""

WATCH = """
let due = 0, began = null, longest = 0, lastBusy = 0, lastFrame = 0;
const post = MessagePort.prototype.postMessage, watched = new WeakSet();
MessagePort.prototype.postMessage = function (...message) {
  if (!watched.has(this)) this.addEventListener("message", ({ data: [id] }) => id && due--);
  watched.add(this);
  due++;
  post.apply(this, message);
};
for (const kind of ["click", "input", "change", "keydown"]) {
  addEventListener(kind, (event) => (began ??= event.timeStamp), true);
}
const onScreen = (surface) => {
  const { top, bottom } = surface.getBoundingClientRect();
  return top < innerHeight && bottom > 0;
};
(function frame() {
  const now = performance.now(), length = began === null ? 0 : now - Math.max(lastFrame, began);
  longest = Math.max(longest, length);
  const drawing = [...document.querySelectorAll('.surface[aria-busy="true"]')].slice(0, 20).some(onScreen);
  if (window.busy || length > 34 || lastBusy < began) lastBusy = now;
  window.busy = due > 0 || drawing;
  lastFrame = now;
  requestAnimationFrame(frame);
})();
window.settled = async () => {
  do await new Promise(requestAnimationFrame);
  while (busy || lastBusy < began || performance.now() - lastBusy < 100);
  const times = [lastBusy - began, longest];
  [began, longest] = [null, 0];
  return times;
};
"""


def write_table(folder: Path, names: list[str], rows: int, seed: int, **config: object) -> None:
    """Noisy learning curves. A long table repeats its values, which is quicker to write and no quicker to read."""
    noise = np.random.default_rng(seed)
    distinct = min(rows, 10_007)
    values = np.linspace(0, 100, distinct)[:, None] + noise.normal(0, 5, (distinct, len(names)))
    lines = [",".join(map(str, row)) for row in values.round(3).tolist()]
    folder.mkdir(parents=True)
    with open(folder / "progress.csv", "w") as file:
        file.write(",".join(["step", *names]) + "\n")
        file.writelines(f"{100 * row},{lines[row % distinct]}\n" for row in range(rows))
    (folder / "config.json").write_text(json.dumps(config))


def write_sides(folder: Path, runs: int, names: list[str], rows: int) -> None:
    for side, name in enumerate(["baseline", "new"]):
        for seed in range(runs):
            run = folder / name / f"seed_{seed}"
            write_table(run, names, rows, 2 * seed + side, rate=[0.1, 0.3][seed % 2 if runs > 1 else side])


def write_search(folder: Path, trainer: Path, runs: int) -> None:
    folder.mkdir()
    (folder / "search.toml").write_text(SEARCH.replace("TRIALS", str(runs // 2)))
    command = [str(trainer), "search", "search.toml", "--out", "search.zip"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def inputs(trainer: Path, scale: float) -> dict[str, Callable[[Path], None]]:
    def series(count: int) -> list[str]:
        return ["eval/return", *(f"train/metric_{index}" for index in range(1, count))]

    tasks = [f"eval/{kind}/task_{index}" for kind in ("return", "success") for index in range(int(500 * scale))]
    return {
        "usual": lambda folder: write_sides(folder, 10, series(20), 200),
        "runs": lambda folder: write_sides(folder, int(1000 * scale), series(20), 200),
        "series": lambda folder: write_sides(folder, 1, series(int(100_000 * scale)), 10),
        "rows": lambda folder: write_sides(folder, 1, series(10), int(2_000_000 * scale)),
        "tasks": lambda folder: write_sides(folder, 10, series(2) + tasks, 100),
        "search": lambda folder: write_search(folder, trainer, int(10_000 * scale)),
    }


def actions(page: Page, paths: list[Path]) -> Iterator[Action]:
    def button(name: str, within: str = "body") -> Locator:
        return page.locator(f'{within} button:text-is("{name}"):visible').first

    def labelled(label: str) -> Locator:
        return page.locator(f'[aria-label="{label}"]:visible')

    def click(target: Locator) -> None:
        target.dispatch_event("click")

    for side, path in zip(["baseline", "new"], paths, strict=False):
        picker = labelled(f"Choose {'a folder' if path.is_dir() else 'files'} for the {side} side")
        yield f"load {side}", picker, lambda target, path=path: target.set_input_files(path)  # type: ignore[misc]
    yield "pick a trial", page.locator(".leaderboard tr:nth-child(9) .toggle").first, click
    yield "sort trials", button("gamma", ".leaderboard"), click
    yield "metric", labelled("Metric"), lambda target: target.select_option(index=2)
    yield "usual metric", labelled("Metric"), lambda target: target.select_option(index=0)
    yield "smooth", page.locator("[type=range]"), lambda target: target.fill("0.9")
    yield "zoom", page.locator(".large .surface"), lambda target: target.press("+")
    yield "point", page.locator(".large .surface"), lambda target: target.press("ArrowRight")
    for mode in "IQM", "Difference", "Runs", "Mean":
        yield f"show {mode}", button(mode, ".switch"), click
    yield "find series", labelled("Find series"), lambda target: target.fill("1")
    yield "filter runs", labelled("Filter runs"), lambda target: target.fill("seed")
    yield "export PNG", button("PNG", ".large"), click
    yield "export CSV", button("CSV", ".large"), click
    yield "export all", button("Export CSV"), click
    for tab in "Tasks", "Scores", "Seeds", "Config", "Divergence", "Runs":
        yield f"open {tab}", button(tab, ".tabs"), click
    yield "sort runs", button("Run", "thead"), click
    yield "open Curves", button("Curves", ".tabs"), click
    yield "group", labelled("Group by"), lambda target: target.select_option("rate")


def measure(page: Page, paths: list[Path]) -> None:
    for name, target, act in actions(page, paths):
        if target.count() > 0:
            act(target)
            total, longest = page.evaluate("settled()")
            print(f"  {name:16}{total:8.0f} ms, longest frame {longest:.0f}", flush=True)
            assert page.locator("[role=alert]").all_inner_texts() == []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help="of usual, runs, series, rows, tasks and search; all by default")
    parser.add_argument("--trainer", type=Path, default=ROOT / "target/release/trainer")
    parser.add_argument("--viewer", type=Path, default=ROOT / "dist")
    parser.add_argument("--renderer", choices=FLAGS, default="WebGL2")
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--keep", type=Path, help="write the inputs to this folder, or take them from it")
    options = parser.parse_args()
    writers = inputs(options.trainer.resolve(), options.scale)
    with tempfile.TemporaryDirectory() as scratch, serving(options.viewer) as address, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS[options.renderer])
        for shape in options.shapes or writers:
            folder = (options.keep or Path(scratch)) / f"{shape}-{options.scale:g}"
            if not folder.exists():
                writers[shape](folder)
            paths = [path for path in sorted(folder.iterdir()) if path.suffix != ".toml"]
            print(f"{shape}: {sum(file.stat().st_size for file in folder.rglob('*')) / 1e6:.0f} MB", flush=True)
            page = browser.new_page(viewport={"width": 1440, "height": 1000}, accept_downloads=False)
            page.set_default_timeout(0)
            page.add_init_script(WATCH)
            page.goto(address)
            page.wait_for_timeout(SETTLING_MS)
            measure(page, paths)
            page.close()


if __name__ == "__main__":
    main()
