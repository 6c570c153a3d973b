"""Fixtures that open the viewer in a real Chromium, and makers of small logs to give it."""

import base64
import functools
import http.server
import io
import json
import math
import random
import shutil
import threading
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

DIST = Path(__file__).resolve().parent.parent / "dist"

SWIFTSHADER = ["--enable-features=Vulkan", "--use-vulkan=swiftshader", "--use-angle=swiftshader"]
FLAGS = {
    "WebGL2": [],
    "WebGPU": ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader", *SWIFTSHADER],
    "SVG": ["--disable-gpu", "--disable-software-rasterizer", "--disable-3d-apis"],
}
BASELINE_COLOR, NEW_COLOR = (0x00, 0x72, 0xB2), (0xD5, 0x5E, 0x00)
HOSTILE = "<img src=x onerror=\"document.title='ran'\"></script></text>"
PATIENCE_MS = 30_000

every_renderer = pytest.mark.parametrize("renderer", FLAGS)


class Viewer:
    """A page, with what a user can do to it and see on it."""

    def __init__(self, page, address):
        self.page, self.address = page, address

    def open(self, address=None):
        self.page.goto("about:blank")
        self.page.goto(address or self.address)
        return self

    def pick(self, side, path):
        path = Path(path)
        folder_input = f'input[aria-label="Choose a folder for the {side} side"]'
        self.page.set_input_files(folder_input if path.is_dir() else f'input[data-side="{side}"]', path)

    def drop(self, side, *paths):
        """Drags files and folders in from outside, as a file manager does."""
        box = self.page.locator(f'.side:has([data-side="{side}"])').bounding_box()
        data = {"items": [], "files": [str(path) for path in paths], "dragOperationsMask": 1}
        session = self.page.context.new_cdp_session(self.page)
        for kind in ("dragEnter", "dragOver", "drop"):
            session.send(
                "Input.dispatchDragEvent", {"type": kind, "x": box["x"] + 20, "y": box["y"] + 12, "data": data}
            )

    def compare(self, baseline, new):
        self.open()
        self.pick("baseline", baseline)
        self.pick("new", new)
        expect(self.verdict).to_be_visible()
        return self

    @property
    def verdict(self):
        return self.page.locator("[data-verdict]")

    def agrees_with(self, diff):
        """Checks the page against the output of `trainer diff --json`."""
        report = json.loads(diff.stdout)
        expect(self.verdict).to_have_attribute("data-verdict", report["verdict"])
        expect(self.page.locator(".reason")).to_have_text(report["reason"].replace("`", ""))
        shown = self.page.locator("[data-finding]")
        assert [item.get_attribute("data-finding") for item in shown.all()] == [f["code"] for f in report["findings"]]
        return report

    def click(self, name):
        self.page.get_by_role("button", name=name, exact=True).first.click()

    def chart(self, series=None):
        """The drawing surface of a series' chart, or of the large one, once it is up to date."""
        figure = f'.grid [data-series="{series}"]' if series else ".chart.large"
        surface = self.page.locator(f"{figure} .surface")
        surface.scroll_into_view_if_needed()
        self.page.evaluate("new Promise(requestAnimationFrame)")
        expect(surface).to_have_attribute("aria-busy", "false")
        return surface

    def pixels(self, series=None):
        return Image.open(io.BytesIO(self.chart(series).screenshot())).convert("RGB")

    def labels(self, series=None):
        return [text.strip() for text in self.chart(series).locator("text").all_text_contents()]

    def tick(self, text, axis, series=None):
        """The pixel, along the x or y axis, of the tick that has this label."""
        anchor = "middle" if axis == "x" else "end"
        label = self.chart(series).locator(f'text[text-anchor="{anchor}"]').get_by_text(text, exact=True)
        return float(label.get_attribute(axis)) / 10

    def rows(self):
        return self.page.locator("tbody tr:visible").evaluate_all(
            "rows => rows.map(row => [...row.cells].map(cell => cell.innerText))"
        )

    def download(self, button):
        with self.page.expect_download() as started:
            button.click()
        return Path(started.value.path()).read_bytes()

    def embedded(self, element):
        return base64.b64decode(self.page.evaluate("id => document.getElementById(id).textContent", element))


def places_of(image, color, tolerance=40):
    """Every pixel that has about this colour."""
    data = image.tobytes()
    pixels = enumerate(zip(data[::3], data[1::3], data[2::3], strict=True))
    return [(at % image.width, at // image.width) for at, pixel in pixels if math.dist(pixel, color) <= tolerance]


def is_near(places, x, y, reach=3):
    return any(abs(px - x) <= reach and abs(py - y) <= reach for px, py in places)


def write_run(folder, columns, steps=None, **config):
    """A run as a CSV trace, with its settings beside it."""
    folder.mkdir(parents=True)
    steps = steps or range(len(next(iter(columns.values()))))
    rows = [",".join(map(str, row)) for row in zip(steps, *columns.values(), strict=True)]
    (folder / "trace.csv").write_text("\n".join([",".join(["step", *columns]), *rows, ""]))
    if config:
        (folder / "config.json").write_text(json.dumps(config))
    return folder


def write_trial(folder, level, seeds=range(8), **config):
    """Noisy runs that learn their way up to about `level` in 10,000 steps."""
    steps = range(0, 10_001, 100)
    for seed in seeds:
        noise = random.Random(f"{level} {seed}")
        own_level = level + noise.gauss(0, 4)
        returns = [own_level * (1 - math.exp(-step / 1500)) + noise.gauss(0, 3) for step in steps]
        losses = [math.exp(-step / 2000 + noise.gauss(0, 0.1)) for step in steps]
        write_run(folder / f"seed_{seed}", {"eval/return": returns, "train/loss": losses}, steps, seed=seed, **config)
    return folder


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def served(tmp_path):
    """The address of the test's folder on a plain file server. The built viewer is in `app/`."""
    (tmp_path / "app").symlink_to(DIST)
    handler = functools.partial(QuietHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="session")
def browsers():
    """Starts one Chromium for each way of drawing and limit on memory, when it is first wanted."""
    chromium = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    assert chromium, "the viewer's tests need chromium on PATH"
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:

        @functools.cache
        def start(renderer, memory_mib):
            limit = [f"--js-flags=--wasm-max-mem-pages={16 * memory_mib}"] if memory_mib else []
            return playwright.chromium.launch(executable_path=chromium, args=FLAGS[renderer] + limit)

        yield start


@pytest.fixture
def renderer():
    return "WebGL2"


@pytest.fixture
def density():
    return 1


@pytest.fixture
def memory_mib():
    """The most that a WebAssembly module may take, or None for the browser's own limit."""
    return None


@pytest.fixture
def viewer(browsers, renderer, density, memory_mib, served):
    """A fresh page. The test fails if the page throws, or draws in another way than it was meant to."""
    browser = browsers(renderer, memory_mib)
    context = browser.new_context(viewport={"width": 1280, "height": 900}, device_scale_factor=density)
    context.set_default_timeout(PATIENCE_MS)
    page, errors = context.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    yield Viewer(page, f"{served}/app/")
    used = page.evaluate("document.querySelector('[data-renderer]')?.dataset.renderer")
    context.close()
    assert errors == []
    assert used in (renderer, "", None)
