"""What the charts draw, down to the pixel, on WebGPU, WebGL2 and SVG."""

import csv
import io
import re
import xml.etree.ElementTree as ElementTree

import pytest
from browser import BASELINE_COLOR, NEW_COLOR, every_renderer, is_near, places_of, write_run, write_trial
from PIL import Image
from playwright.sync_api import expect

NAN = float("nan")


def show(viewer, folder, fragment=""):
    viewer.open(viewer.address + fragment).pick("baseline", folder)
    return viewer


@pytest.fixture
def spike(tmp_path):
    """100,000 zeros, and the same with one point at 1000."""
    flat = [0] * 100_000
    spiked = [*flat[:54_321], 1000, *flat[54_322:]]
    return write_run(tmp_path / "flat", {"value": flat}), write_run(tmp_path / "spiked", {"value": spiked})


@every_renderer
def test_a_one_point_spike_is_drawn_found_and_zoomed_to(viewer, trainer, spike):
    report = viewer.compare(*spike).agrees_with(trainer("diff", *spike, "--json", code=1))
    assert report["first_divergence"]["step"] == 54_321
    left, right = viewer.tick("20k", "x"), viewer.tick("80k", "x")
    x = left + (right - left) * (54_321 - 20_000) / 60_000
    drawn = places_of(viewer.pixels(), NEW_COLOR, tolerance=70)
    assert is_near(drawn, x, viewer.tick("1000", "y"))
    assert is_near(drawn, right, viewer.tick("0", "y"))
    assert not is_near(drawn, right, viewer.tick("1000", "y"), reach=40)

    box = viewer.chart().bounding_box()
    viewer.page.mouse.move(box["x"] + x - 30, box["y"] + 100)
    viewer.page.mouse.down()
    viewer.page.mouse.move(box["x"] + x + 30, box["y"] + 100, steps=3)
    viewer.page.mouse.up()
    viewer.page.mouse.move(0, 0)
    # Every chart follows, and the spike is now in the middle.
    for series in (None, "value"):
        assert "80k" not in viewer.labels(series)
        picture = viewer.pixels(series)
        middle = (50 + picture.width - 14) / 2
        assert is_near(places_of(picture, NEW_COLOR, tolerance=70), middle, viewer.tick("1000", "y", series), reach=14)
    viewer.chart().dblclick()
    assert "80k" in viewer.labels()


@every_renderer
def test_exports_are_figures_and_every_point(viewer, trainer, spike, tmp_path):
    viewer.compare(*spike).chart()
    button = lambda name: viewer.page.locator(".chart.large").get_by_role("button", name=name)  # noqa: E731

    figure = viewer.download(button("SVG"))
    trainer("diff", *spike, "--plot", "figure.svg", code=1)
    assert figure == (tmp_path / "figure.svg").read_bytes()
    texts = [text.strip() for text in ElementTree.fromstring(figure).itertext()]
    assert {"value", "step", "flat (n = 1)", "spiked (n = 1)", "first divergence, step 54,321"} <= set(texts)

    picture = Image.open(io.BytesIO(viewer.download(button("PNG")))).convert("RGB")
    assert picture.size == (1860, 1080)
    assert places_of(picture.crop((900, 150, 1200, 400)), NEW_COLOR)

    rows = list(csv.DictReader(io.StringIO(viewer.download(button("CSV")).decode())))
    assert len(rows) == 200_000
    assert [(row["step"], float(row["value"])) for row in rows if float(row["value"])] == [("54321", 1000)]


@every_renderer
@pytest.mark.parametrize("density", [2])
def test_lone_points_and_nans_are_marked_and_sharp(viewer, tmp_path, renderer):
    show(viewer, write_run(tmp_path / "run", {"between": [NAN, 5, NAN], "lone": ["", 5, ""]}, [10, 20, 30]))
    for series in ("lone", "between"):
        drawn = places_of(viewer.pixels(series), BASELINE_COLOR)
        x, y = 2 * viewer.tick("20", "x", series), 2 * viewer.tick("5.0", "y", series)
        # A dot 7 pixels wide has about 160 device pixels.
        assert len([place for place in drawn if is_near([place], x, y, reach=9)]) > 120
    foot = viewer.pixels("between").height - 2 * 29
    assert is_near(drawn, 2 * viewer.tick("10", "x", "between"), foot, reach=5)
    assert not is_near(drawn, x, foot, reach=20)
    if renderer != "SVG":
        canvas = viewer.chart("between").locator("canvas")
        assert canvas.evaluate("async canvas => (await createImageBitmap(canvas)).height / canvas.clientHeight") == 2


@every_renderer
def test_the_band_is_the_deviation_and_ended_runs_are_not_padded(viewer, tmp_path):
    for seed, values in enumerate([[1, 1], [2, 2, 2], [6, 6, 6]]):
        write_run(tmp_path / "runs" / f"seed_{seed}", {"return": values}, [0, 100, 200][: len(values)])
    show(viewer, tmp_path / "runs", "#mode=mean")
    picture, x, unit = viewer.pixels(), viewer.tick("50", "x") + 8, viewer.tick("2", "y") - viewer.tick("3", "y")
    color_at = lambda value: picture.getpixel((x, viewer.tick("3", "y") - (value - 3) * unit))  # noqa: E731
    assert is_near(places_of(picture, BASELINE_COLOR, tolerance=12), x, viewer.tick("3", "y"), reach=1.5)
    assert color_at(5.5) == color_at(0.5) == pytest.approx((204, 227, 240), abs=2)
    assert color_at(5.8) == color_at(0.2) == (255, 255, 255)

    readout = viewer.page.locator(".readout")
    viewer.chart().press("Home")
    expect(readout.locator("tr").last.locator("td")).to_have_text(["runs", "3", "0", "0.3542 to 5.646, n = 3"])
    viewer.chart().press("End")
    expect(readout).to_contain_text("n = 2")
    viewer.click("Median")
    viewer.chart().press("Home")
    expect(readout.locator("b")).to_have_text("2")
    viewer.page.get_by_label("Band").select_option("range")
    viewer.chart().press("Home")
    expect(readout).to_contain_text("1 to 6, n = 3")


def test_smoothing_is_debiased(viewer, tmp_path):
    show(viewer, write_run(tmp_path / "run", {"drop": [100, 0, 0], "flat": [1e-4] * 3}), "#smoothing=0.9")
    viewer.chart("drop").press("End")
    expect(viewer.page.locator(".readout b")).to_have_text("29.89")
    viewer.chart("drop").press("Escape")
    heights = {y for _, y in places_of(viewer.pixels("flat"), BASELINE_COLOR)}
    assert 0 < len(heights) <= 3


def test_log_scale_straightens_a_decay(viewer, tmp_path):
    show(viewer, write_run(tmp_path / "run", {"loss": [10 ** (-step / 30) for step in range(121)]}))
    viewer.page.get_by_label("Log scale").check()
    assert is_near(places_of(viewer.pixels(), BASELINE_COLOR), viewer.tick("60", "x"), viewer.tick("0.01", "y"))


def test_x_is_by_step_episode_or_time(viewer, tmp_path):
    (tmp_path / "run").mkdir()
    episodes = "".join(f"{number},100,{number * 2.5}\n" for number in range(1, 41))
    (tmp_path / "run" / "monitor.csv").write_text(
        '#{"t_start": 1700000000, "env_id": "CartPole-v1"}\nr,l,t\n' + episodes
    )
    show(viewer, tmp_path / "run")
    for axis, last in ("Step", "4,000"), ("Episode", "40"), ("Time", "97.5"):
        viewer.click(axis)
        viewer.chart("r").press("End")
        expect(viewer.page.locator(".readout tr").last.locator("td").nth(2)).to_have_text(last)


def test_a_resumed_run_is_not_drawn_backwards(viewer, trainer, tmp_path):
    steps = [*range(10, 151, 10), *range(110, 201, 10)]
    run = write_run(tmp_path / "run", {"return": [0] * 15 + [8] * 10}, steps)
    viewer.compare(run, run).agrees_with(trainer("diff", run, run, "--json", code=None))
    expect(viewer.page.locator('[data-finding="restarted"]').first).to_contain_text("5")
    drawn = places_of(viewer.pixels(), NEW_COLOR, tolerance=90)
    step_150 = (viewer.tick("100", "x") + viewer.tick("200", "x")) / 2
    assert is_near(drawn, step_150, viewer.tick("8", "y"))
    assert not is_near(drawn, step_150, viewer.tick("0", "y"), reach=10)


def test_wheel_and_keys_zoom_and_pan(viewer, tmp_path):
    show(viewer, write_trial(tmp_path / "runs", 100, seeds=[0])).chart().hover()
    viewer.page.keyboard.down("Control")
    viewer.page.mouse.wheel(0, -100)
    viewer.page.keyboard.up("Control")
    expect(viewer.page).to_have_url(re.compile(r"from=1\d{3}\b.*to=8\d{3}\b"))
    for _ in range(3):
        viewer.chart().press("Shift+ArrowRight")
    expect(viewer.page).to_have_url(re.compile(r"from=2591\.\d+&to=10000"))
    viewer.chart().press("0")
    expect(viewer.page).to_have_url(viewer.address)


@every_renderer
def test_200_charts_are_drawn_with_those_that_differ_first(viewer, tmp_path):
    columns = {f"group{index % 4}/series_{index}": [0, index + 1, 0] for index in range(200)}
    changed = columns | {"group3/series_199": [0, 200, 1]}
    viewer.compare(write_run(tmp_path / "before", columns), write_run(tmp_path / "after", changed))
    charts = viewer.page.locator(".grid .chart")
    expect(charts).to_have_count(200)
    expect(charts.first).to_have_attribute("data-series", "group3/series_199")
    for index in (0, 70, 199, 0):
        assert places_of(viewer.pixels(charts.nth(index).get_attribute("data-series")), NEW_COLOR)
    viewer.page.get_by_label("Find series").fill("GROUP1 _19")
    expect(charts.locator("figcaption b")).to_have_text(["group1/series_193", "group1/series_197"])


def test_1000_runs_are_all_listed(viewer, tmp_path):
    for seed in range(1000):
        write_run(tmp_path / "runs" / f"seed_{seed}", {f"tag_{tag}": range(seed, seed + 100) for tag in range(5)})
    show(viewer, tmp_path / "runs").chart().press("Home")
    expect(viewer.page.locator(".readout")).to_contain_text("n = 1,000")
    viewer.page.get_by_label("Evidence").get_by_role("button", name="Runs").click()
    for rows in (250, 500):
        expect(viewer.page.locator("tbody tr")).to_have_count(rows)
        viewer.click("Show more")
    expect(viewer.page.locator("tbody tr")).to_have_count(1000)
