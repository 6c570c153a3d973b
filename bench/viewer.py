"""Times the viewer in Chromium beside TensorBoard's Rust loader: to the first chart, and while zooming.

The first chart is timed from choosing the files in an open page until the large chart holds its picture. A zoom turns
the wheel in every frame, and Chromium's own trace gives the main thread's processor time in each.
"""

import argparse
import bisect
import functools
import gzip
import http.server
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from loading import time_tensorboard, write_run
from playwright.sync_api import Browser, Page, sync_playwright

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "tests"))
FLAGS: dict[str, list[str]] = __import__("browser").FLAGS

ZOOM_FRAMES = 120
# As long as somebody might take to find their files, in which the page and its GPU start.
SETTLING_MS = 1500

DRAWN = """(selector) => new Promise((done) => {
  const observer = new MutationObserver(() => {
    if (!document.querySelector(selector)) return;
    observer.disconnect();
    done(performance.now());
  });
  observer.observe(document.body, { subtree: true, childList: true, attributes: true });
})"""
WATCH = f"""() => {{
  addEventListener("change", () => (window.chosen = performance.now()), true);
  window.drawn = ({DRAWN})('.large .surface[aria-busy="false"]');
}}"""
ZOOM = """async (frames) => {
  const surface = document.querySelector(".large .surface");
  const { x, y, width } = surface.getBoundingClientRect();
  for (let frame = 0; frame < frames; frame++) {
    await new Promise(requestAnimationFrame);
    console.timeStamp("frame");
    const wheel = { deltaY: frame < frames / 2 ? -4 : 3.5, ctrlKey: true, clientX: x + width / 2, clientY: y + 50 };
    surface.dispatchEvent(new WheelEvent("wheel", { ...wheel, bubbles: true }));
  }
  const stopped = performance.now();
  do await new Promise(requestAnimationFrame);
  while (document.querySelector('.surface[aria-busy="true"] svg'));
  return performance.now() - stopped;
}"""


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def serving(folder: Path) -> Iterator[str]:
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(QuietHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def bundle_of(logs: Path, trainer: Path, scratch: Path) -> Path:
    """The same points as a bundle, by a "training" that copies each run's log."""
    spec, bundle = scratch / "copy.toml", scratch / "logs.zip"
    spec.write_text(f'command = ["cp", "-r", "{logs.resolve()}/seed_{{seed}}/.", "{{out}}"]\nseed_spacing = 1\n')
    seeds = f"0..{len(list(logs.iterdir()))}"
    subprocess.run([trainer, "run", spec, "--seeds", seeds, "--out", bundle], check=True, capture_output=True)
    return bundle


def load(browser: Browser, address: str, path: Path) -> tuple[Page, float]:
    """A fresh page that shows the path, and the seconds to its first chart."""
    page = browser.new_page(viewport={"width": 1440, "height": 1000})
    page.goto(address)
    page.wait_for_timeout(SETTLING_MS)
    page.evaluate(WATCH)
    page.get_by_label(f"Choose {'a folder' if path.is_dir() else 'files'} for the baseline side").set_input_files(path)
    return page, page.evaluate("drawn.then((time) => time - chosen)") / 1000


def zoom(browser: Browser, page: Page) -> str:
    page.wait_for_timeout(SETTLING_MS)
    browser.start_tracing(page=page, categories=["devtools.timeline", "disabled-by-default-devtools.timeline"])
    lag = page.evaluate(ZOOM, ZOOM_FRAMES)
    events = json.loads(browser.stop_tracing())["traceEvents"]
    marks = [event for event in events if event["name"] == "TimeStamp"]
    starts, main_thread = sorted(mark["ts"] for mark in marks), (marks[0]["pid"], marks[0]["tid"])
    frames = [0.0] * (len(starts) + 1)
    for event in events:
        if event["name"] == "RunTask" and (event["pid"], event["tid"]) == main_thread:
            frames[bisect.bisect(starts, event["ts"] + event.get("dur", 0))] += event.get("tdur", 0) / 1000
    median, *_, slow = statistics.quantiles(frames[1:-1], n=20)[9:]
    charts = page.locator(".surface svg").count()
    return f"zooming {charts} charts {median:.1f} ms a frame (95%: {slow:.1f}), all redrawn {lag:.0f} ms later"


def measure(browser: Browser, address: str, name: str, path: Path, peer: Path, repeats: int) -> None:
    ours, theirs = [], []
    for repeat in range(repeats):
        # Taking turns spreads any drift in the machine's speed over both.
        theirs.append(time_tensorboard(peer))
        page, seconds = load(browser, address, path)
        ours.append(seconds)
        if repeat == repeats - 1:
            first, loader = statistics.median(ours), statistics.median(theirs)
            renderer = page.locator("[data-renderer]").get_attribute("data-renderer")
            share = f"{first / loader:.2f} of TensorBoard's {loader:.2f} s"
            print(f"{renderer:7}{name:12}{first:.2f} s, {share}; {zoom(browser, page)}", flush=True)
        page.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trainer", type=Path, default=ROOT / "target/release/trainer")
    parser.add_argument("--viewer", type=Path, default=ROOT / "dist")
    parser.add_argument(
        "--logs", type=Path, help="time this folder of seed_0, seed_1 and so on, and write no large one"
    )
    parser.add_argument("--renderers", nargs="+", choices=FLAGS, default=list(FLAGS))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    size = sum(len(gzip.compress(file.read_bytes())) for file in options.viewer.iterdir() if file.is_file())
    print(f"The viewer is {size / 1e6:.2f} MB gzipped.")
    with tempfile.TemporaryDirectory() as name, serving(options.viewer) as address, sync_playwright() as playwright:
        scratch = Path(name)
        large, many = options.logs or scratch / "large", scratch / "many"
        for seed in range(0 if options.logs else 50):
            write_run(large / f"seed_{seed}", seed, series=10, points=10_000)
        for seed in range(1000):
            write_run(many / f"seed_{seed}", seed, series=5, points=100)
        bundle = bundle_of(large, options.trainer, scratch)
        for renderer in options.renderers:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS[renderer])
            for case in ("event files", large, large), ("a bundle", bundle, large), ("1,000 runs", many, many):
                measure(browser, address, *case, options.repeats)
            browser.close()


if __name__ == "__main__":
    main()
