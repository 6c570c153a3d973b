"""The viewer's answer and evidence, which must be the command line's."""

import csv
import gzip
import io
import json
import re

import pytest
from browser import BASELINE_COLOR, HOSTILE, NEW_COLOR, every_renderer, places_of, write_run, write_trial
from playwright.sync_api import expect


@pytest.fixture
def trials(tmp_path):
    return write_trial(tmp_path / "before", 100, rate=0.1), write_trial(tmp_path / "after", 80, rate=0.3)


def train(trainer, seed, out):
    trainer("run", "ppo-cartpole", "--seed", seed, "--set", "steps=4096", "--out", out)


@every_renderer
def test_dropped_bundles_show_the_verdict_and_both_curves(viewer, trainer, tmp_path):
    train(trainer, 0, "a.zip")
    train(trainer, 1, "b.zip")
    viewer.open().drop("baseline", tmp_path / "a.zip")
    viewer.drop("new", tmp_path / "b.zip")

    report = viewer.agrees_with(trainer("diff", "a.zip", "b.zip", "--json", code=None))
    assert "seed-differs" in [finding["code"] for finding in report["findings"]]
    picture = viewer.pixels("train/return")
    assert len(places_of(picture, BASELINE_COLOR)) > 50
    assert len(places_of(picture, NEW_COLOR)) > 20
    viewer.click("Seeds")
    expect(viewer.page.locator("td.flagged mark").first).to_have_text("0")
    assert [row[2:5] for row in viewer.rows()] == [["0"] * 3, ["1"] * 3]
    assert viewer.rows()[0][7].startswith("part at")
    assert "initial-weights, step 0" in viewer.rows()[0]


def test_the_same_seed_is_identical(viewer, trainer, tmp_path):
    train(trainer, 0, "a.zip")
    train(trainer, 0, "b.zip")
    viewer.compare(tmp_path / "a.zip", tmp_path / "b.zip")
    assert viewer.agrees_with(trainer("diff", "a.zip", "b.zip", "--json"))["verdict"] == "identical"
    # The baseline shows on both sides of the curve that covers it.
    assert places_of(viewer.pixels("train/return"), BASELINE_COLOR, tolerance=90)


@every_renderer
def test_coach_pair_diverges_at_step_1073(viewer, trainer, corpus):
    pair = [corpus / "coach" / f"cartpole-dqn-2018-{month}" for month in ("09", "10")]
    viewer.compare(*pair)
    report = viewer.agrees_with(trainer("diff", *pair, "--json", code=1))
    assert (report["verdict"], report["first_divergence"]["step"]) == ("diverged", 1073)
    expect(viewer.page.locator("[data-first-divergence]")).to_contain_text("step 1,073")
    assert "first divergence, step 1,073" in viewer.labels()

    viewer.click("Show the rows")
    expect(viewer.page.locator("tr[aria-current] th")).to_have_text("1,073")
    assert viewer.page.locator("tr[aria-current] .differs").count() == len(report["first_divergence"]["series"])
    assert viewer.page.locator("tr:has(~ [aria-current]) .differs").count() == 0


@every_renderer
def test_html_report_is_one_private_file_that_opens_offline(viewer, trainer, tmp_path):
    for name, level in ("before", 100), ("after", 80):
        write_trial(tmp_path / name, level, log_dir=str(tmp_path / name / "logs"))
    diff = trainer("diff", tmp_path / "before", tmp_path / "after", "--json", "--html", "report.html", code=1)
    requests = []
    viewer.page.context.on("request", lambda request: requests.append(request.url))
    viewer.page.context.set_offline(True)
    address = (tmp_path / "report.html").as_uri()

    assert viewer.open(address).agrees_with(diff)["verdict"] == "regressed"
    assert places_of(viewer.pixels(), NEW_COLOR)
    assert [url for url in requests if not url.startswith(("blob:", "data:"))] == [address]
    for part in ("snapshot", "viewer.js", "viewer_bg.wasm"):
        content = gzip.decompress(viewer.embedded(part))
        assert str(tmp_path).encode() not in content
        assert b"/.cargo/" not in content
    assert str(tmp_path) not in (tmp_path / "report.html").read_text()


def test_html_report_keeps_the_options(viewer, trainer, trials, tmp_path):
    (tmp_path / "gates.toml").write_text('[[gates]]\nseries = "train/loss"\nmax = 0.001\n')
    diff = trainer("diff", *trials, "--margin", 30, "--gates", "gates.toml", "--json", "--html", "report.html", code=1)
    assert viewer.open((tmp_path / "report.html").as_uri()).agrees_with(diff)["verdict"] == "failed"
    expect(viewer.page.locator(".chart.large")).to_have_attribute("data-series", "train/loss")
    assert "gate failed: ≤ 0.001" in viewer.labels()
    viewer.click("Scores")
    expect(viewer.page.get_by_label("Margin")).to_have_attribute("placeholder", "30")


@every_renderer
def test_a_shared_url_has_the_margin_and_the_view(viewer, trainer, trials, tmp_path):
    trainer("diff", *trials, "--html", "report.html", code=1)
    viewer.open((tmp_path / "report.html").as_uri())
    viewer.click("Difference")
    viewer.page.get_by_label("Smoothing").fill("0.9")
    viewer.chart().press("+")
    viewer.agrees_with(trainer("diff", *trials, "--json", code=1))
    viewer.click("Scores")
    viewer.page.get_by_label("Margin").fill("35")
    wide_margin = trainer("diff", *trials, "--margin", 35, "--json")
    assert viewer.agrees_with(wide_margin)["verdict"] == "pass"
    expect(viewer.page).to_have_url(re.compile("margin=35"))
    labels = viewer.labels()
    assert "margin 35" in labels
    assert "10k" not in labels

    viewer.open(viewer.page.url).agrees_with(wide_margin)
    assert viewer.labels() == labels
    expect(viewer.page.get_by_label("Margin")).to_have_value("35")
    assert viewer.page.locator(".panel").first.locator(".dot[title]").count() == 16


def test_a_garbled_url_is_ignored_piece_by_piece(viewer, trainer, trials, tmp_path):
    diff = trainer("diff", *trials, "--json", "--html", "report.html", code=1)
    fragment = "#mode=nonsense&study=7&new=99&from=5&to=5&smoothing=1e9&pair=4000&theme=dark&group_by=absent"
    viewer.open((tmp_path / "report.html").as_uri() + fragment).agrees_with(diff)
    expect(viewer.page.locator("html")).to_have_attribute("data-theme", "dark")
    assert viewer.pixels().getpixel((2, 2)) == (0x19, 0x1D, 0x24)


def test_sides_swap_and_further_candidates_are_judged(viewer, trainer, trials, tmp_path):
    third = write_trial(tmp_path / "third", 101, rate=0.2)
    picker = viewer.compare(*trials).page.get_by_label("Choose a folder for the further side").element_handle()
    viewer.click("Swap the sides")
    assert viewer.agrees_with(trainer("diff", trials[1], trials[0], "--json"))["improved"]
    assert picker.evaluate("input => input.isConnected")
    viewer.click("Swap the sides")
    viewer.pick("further", third)
    expect(viewer.page.locator(".side .badge")).to_have_text(["regressed", "pass"])
    assert places_of(viewer.pixels(), (0x00, 0x9E, 0x73))
    viewer.click("Compare")
    assert viewer.agrees_with(trainer("diff", trials[0], third, "--json"))["verdict"] == "pass"


def test_one_folder_is_regrouped_by_a_setting(viewer, trainer, tmp_path):
    slow, fast = (
        write_trial(tmp_path / "sweep" / "a", 100, rate=0.1),
        write_trial(tmp_path / "sweep" / "b", 80, rate=0.3),
    )
    viewer.open().drop("baseline", tmp_path / "sweep")
    expect(viewer.page.get_by_text("No verdict yet")).to_be_visible()
    viewer.page.get_by_label("Group by").select_option("rate")
    expect(viewer.page.locator(".side .name")).to_have_text(["rate = 0.1", "rate = 0.3"])
    expect(viewer.verdict).to_have_text(json.loads(trainer("diff", slow, fast, "--json", code=1).stdout)["verdict"])


def test_a_bad_file_gets_a_message_and_the_rest_load(viewer, trials, tmp_path):
    (tmp_path / "cut.zip").write_bytes(b"PK\x03\x04 and no more")
    viewer.open().drop("baseline", trials[0], tmp_path / "cut.zip")
    expect(viewer.page.get_by_role("alert")).to_contain_text("cut.zip")
    expect(viewer.page.locator(".side .count")).to_have_text("8 runs")
    assert places_of(viewer.pixels(), BASELINE_COLOR)


def test_damage_is_shown_before_there_is_a_verdict(viewer, tmp_path):
    (tmp_path / "log.jsonl").write_text('{"step": 1, "return": 2}\n{"step": 2, "ret\n{"step": 3, "return": 4}\n')
    viewer.open().pick("baseline", tmp_path / "log.jsonl")
    expect(viewer.page.locator('[data-finding="damaged"]')).to_contain_text("log.jsonl")


@pytest.mark.parametrize("side", ["baseline", "new"])
def test_an_unreadable_file_is_never_a_pass(viewer, trials, tmp_path, side):
    (tmp_path / "cut.zip").write_bytes(b"PK\x03\x04 and no more")
    expect(viewer.compare(trials[0], trials[0]).verdict).to_have_text("identical")
    viewer.drop(side, trials[0], tmp_path / "cut.zip")
    expect(viewer.verdict).to_have_attribute("data-verdict", "inconclusive")
    expect(viewer.page.locator(".reason")).to_contain_text(f"the {side} side's file cut.zip")


def test_a_sweep_has_a_colour_a_line_and_a_row_for_each_run(viewer, tmp_path):
    for name, rate, kind, level in ("a", 0.001, "adam", 30), ("b", 0.01, "sgd", 10), ("c", 0.1, "adam", 25):
        write_run(tmp_path / "sweep" / name, {"return": [0, level]}, rate=rate, kind=kind)
    viewer.open().pick("baseline", tmp_path / "sweep")
    expect(viewer.page.get_by_label("Highlight a run").get_by_role("button")).to_have_text(["a", "b", "c"])
    assert places_of(viewer.pixels(), NEW_COLOR, tolerance=70)
    viewer.page.get_by_label("Filter runs").fill("a, c")
    viewer.chart().press("End")
    expect(viewer.page.locator(".readout b")).to_have_text(["30", "25"])

    viewer.click("Config")
    expect(viewer.page.locator(".axes b")).to_have_text(["kind", "rate", "final return"])
    points = viewer.page.locator(".axes polyline").evaluate_all(
        "all => all.map(line => [...line.points].map(p => p.y))"
    )
    # From the top: rates on a log scale, results on a linear one. The first run is drawn last.
    assert points[::-1] == [[1, 1, 0], [0, 0.5, 1], [1, 0, 0.25]]
    viewer.page.get_by_label("Evidence").get_by_role("button", name="Runs").click()
    expect(viewer.page.locator("tbody tr")).to_have_count(3)
    assert [row[-3:] for row in viewer.rows()] == [
        ["30", "adam", "0.001"],
        ["10", "sgd", "0.01"],
        ["25", "adam", "0.1"],
    ]


def test_config_shows_only_what_differs(viewer, tmp_path):
    curve = {"return": [1, 2, 3]}
    before = write_run(tmp_path / "before", curve, seed=1, net={"width": 64, "depth": 2}, gamma=0.9)
    after = write_run(tmp_path / "after", curve, gamma=0.9, net={"depth": 2, "width": 128}, seed=2)
    viewer.compare(before, after).click("Config")
    expect(viewer.page.get_by_text("Settings that differ")).to_be_visible()
    assert viewer.rows() == [["net.width", "64", "128"], ["seed", "1", "2"]]


def test_runs_sort_and_failures_come_first(viewer, trainer, trials):
    trace = trials[1] / "seed_5" / "trace.csv"
    trace.write_text("".join(trace.read_text().splitlines(keepends=True)[:30]))
    viewer.compare(*trials).click("Runs")
    assert viewer.agrees_with(trainer("diff", *trials, "--json", code=1))["verdict"] == "failed"
    assert "seed_5 has no value after step 2,800" in viewer.labels()
    viewer.page.get_by_label("Evidence").get_by_role("button", name="Runs").click()
    expect(viewer.page.locator("tbody tr").first.locator(".flagged")).to_be_visible()
    assert viewer.rows()[0][:2] == ["new", "seed_5"]
    viewer.click("Last tenth")
    expect(viewer.page.locator("[aria-sort]")).to_have_text("Last tenth")
    column = viewer.page.locator("th").all_inner_texts().index("Last tenth")
    scores = [float(row[column]) for row in viewer.rows() if row[column]]
    assert len(scores) >= 15
    assert scores == sorted(scores)


@pytest.mark.parametrize("renderer", ["WebGL2", "SVG"])
def test_names_and_values_stay_text(viewer, trainer, tmp_path):
    column = '"' + HOSTILE.replace('"', '""') + '"'
    for side, last in ("before", 2), ("after", 3):
        write_run(tmp_path / f"{side}<b>", {column: [1, last]}, note=HOSTILE + side)
    trainer("diff", "before<b>", "after<b>", "--html", "report.html", code=1)
    viewer.open((tmp_path / "report.html").as_uri())
    expect(viewer.page.locator(".chart.large figcaption b")).to_have_text(HOSTILE)
    viewer.chart().hover()
    expect(viewer.page.locator(".readout")).to_be_visible()
    figure = viewer.download(viewer.page.locator(".chart.large").get_by_role("button", name="SVG"))
    assert b"&lt;img" in figure and b"<img" not in figure
    for tab in ("Divergence", "Config"):
        viewer.click(tab)
        expect(viewer.page.locator("table:visible").last).to_contain_text(HOSTILE)
        assert viewer.page.locator("img").count() == 0
    assert viewer.page.title() != "ran"


def test_a_name_cannot_turn_a_sentence_around_or_become_a_formula(viewer, tmp_path):
    name = "=1+1\u202e"
    before, after = (write_run(tmp_path / f"@{side}", {name: [1, side]}) for side in (2, 3))
    expect(viewer.compare(before, after).page.locator(".reason")).to_contain_text("=1+1\\u{202e}")
    assert "\u202e" not in viewer.page.locator(".summary").inner_text()
    table = viewer.download(viewer.page.get_by_role("button", name="Export CSV")).decode()
    assert {(row["run"][:2], row["series"]) for row in csv.DictReader(io.StringIO(table))} == {("'@", f"'{name}")}


def test_a_phone_needs_no_sideways_scrolling(viewer, trials):
    viewer.page.set_viewport_size({"width": 360, "height": 700})
    viewer.compare(*trials)
    for tab in viewer.page.get_by_label("Evidence").get_by_role("button").all():
        tab.click()
        expect(tab).to_have_attribute("aria-pressed", "true")
        assert viewer.page.evaluate("document.documentElement.scrollWidth") <= 360
