"""Makes the viewer's example and the README's screenshot again, from real training. Run it after `./x test`."""

import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).resolve().parent.parent
TRAINER = ROOT / "target" / "release" / "trainer"
SIDES = {"baseline.zip": ["steps=102400"], "low-discount.zip": ["steps=102400", "gamma=0.5"]}
# Weights, checkpoints and the cache are most of a bundle, and the viewer needs none of them.
LEFT_OUT = (".safetensors", ".bin")


def train(bundle: Path, settings: list[str]) -> None:
    options = [f"--set={setting}" for setting in settings]
    subprocess.run([str(TRAINER), "run", "ppo-cartpole", "--seeds", "0..10", "--out", bundle, *options], check=True)
    example = ROOT / "web" / "example" / bundle.name
    with zipfile.ZipFile(bundle) as whole, zipfile.ZipFile(example, "w") as slim:
        for member in whole.infolist():
            if not member.filename.endswith(LEFT_OUT):
                slim.writestr(member, whole.read(member), zipfile.ZIP_DEFLATED, compresslevel=9)


def photograph(report: Path, picture: Path) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1360, "height": 945})
        page.goto(report.as_uri())
        for chart in range(4):
            expect(page.locator(".surface").nth(chart)).to_have_attribute("aria-busy", "false", timeout=60_000)
        page.screenshot(path=picture)
    Image.open(picture).save(picture, optimize=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for bundle, settings in SIDES.items():
            train(folder / bundle, settings)
        subprocess.run([str(TRAINER), "diff", *SIDES, "--html", "report.html"], cwd=folder, check=False)
        photograph(folder / "report.html", ROOT / "docs" / "screenshot.png")


if __name__ == "__main__":
    main()
