"""Runs that train several tasks at once, and experiments."""

import json
import math
import random
import re
import zipfile

import pytest
from browser import HOSTILE, write_run
from playwright.sync_api import expect

STEPS = range(0, 4801, 100)


def write_tasks(folder, levels, seeds=range(6)):
    """Tasks that rise to their levels of success. The actor's layer splits half way, and `west` gets the copy."""
    for seed in seeds:
        noise = random.Random(seed)
        columns = {}
        for task, level in levels.items():
            success = [(level - noise.uniform(0, 0.02)) * (1 - math.exp(-step / 500)) for step in STEPS]
            columns |= {f"eval/success/{task}": success, f"eval/return/{task}": [100 * rate for rate in success]}
            columns[f"sharing/actor/layer0/{task}"] = [int(task == "west" and step >= 2400) for step in STEPS]
        returns = zip(*(columns[f"eval/return/{task}"] for task in levels), strict=True)
        columns["eval/return"] = [sum(row) / len(row) for row in returns]
        write_run(folder / f"seed_{seed}", columns, STEPS, seed=seed)
    return folder


def test_the_worst_task_is_named_mapped_and_drawn(viewer, trainer, tmp_path):
    before = write_tasks(tmp_path / "before", {"east": 0.6, "north": 0.6, "west": 0.6})
    after = write_tasks(tmp_path / "after", {"east": 0.9, "north": 0.9, "west": 0.1}, range(6, 12))
    report = viewer.compare(before, after).agrees_with(trainer("diff", before, after, "--json", code=1))
    assert (report["verdict"], report["overall"]["worst_task"]) == ("regressed", "west")
    assert (report["tasks"][-1]["name"], report["tasks"][-1]["verdict"]) == ("all tasks", "pass")
    large = viewer.page.locator(".chart.large")
    expect(large).to_have_attribute("data-series", "eval/return/west")
    viewer.click("Difference")
    assert f"margin {report['tasks'][0]['scores']['margin']:.4g}" in viewer.labels()

    viewer.click("Tasks")
    maps = viewer.page.locator(".map")
    expect(maps).to_have_count(5)
    last = [float(text) for text in maps.locator("tbody .number").all_inner_texts()[:9]]
    assert last == pytest.approx([0.59] * 3 + [0.89, 0.89, 0.09] + [0.3, 0.3, -0.5], abs=0.02)
    expect(maps.last.locator(".groups")).to_have_text("east and north | west at the end, in 6 of 6 runs")
    copies = maps.last.get_by_role("row").filter(has_text="west").locator(".copy")
    titles = [copy.get_attribute("title") for copy in copies.all()]
    assert titles == ["copy 0, steps 0 to 2,400", "copy 1, steps 2,400 to 4,800"]
    maps.first.get_by_role("button", name="north").click()
    expect(large).to_have_attribute("data-series", "eval/success/north")

    viewer.page.get_by_label("Task", exact=True).select_option("east")
    viewer.click("Scores")
    expect(viewer.page.locator(".panel h3").first).to_contain_text("Mean eval/return/east")
    assert viewer.page.locator(".panel").first.locator(".dot[title]").count() == 12


@pytest.fixture
def experiment(trainer, tmp_path):
    """A search over a command whose return ends at 10 x, and which fails for a negative x."""
    (tmp_path / "line.sh").write_text(
        '[ "$2" -ge 0 ] || exit 1\nprintf "step,return\\n0,0\\n5,$3\\n10,$(($2 * 10))\\n" > "$1/log.csv"\n'
    )
    search = "[search]\nobjective = 'final'\nconfirm = 0\nspace.x = [2, -1, 8, 4]\n"
    spec = "command = ['sh', 'line.sh', '{out}', '{x}', '{seed}']\nx = 1\nseeds = [0]\n"
    (tmp_path / "line.toml").write_text(spec + search)
    trainer("search", "line.toml", "--out", "search.zip")
    return tmp_path / "search.zip"


def test_an_experiment_opens_as_a_leaderboard_whose_trials_can_be_compared(viewer, experiment):
    page = viewer.open().page
    viewer.drop("baseline", experiment)
    board, sides = page.get_by_label("Leaderboard"), page.locator(".side .name")
    expect(board.locator("tbody td:nth-child(2)")).to_have_text(["trial-2", "trial-3", "trial-0", "trial-1"])
    expect(board.locator("tbody td:nth-child(3)")).to_have_text(["80", "40", "20", ""])
    expect(board.locator("tbody tr").last).to_contain_text("failed")
    expect(board.locator(".axes b")).to_have_text(["x", "final return"])
    expect(sides).to_have_text(["trial-3", "trial-2"])

    board.get_by_role("row").filter(has_text="trial-0").get_by_role("button", name="baseline").click()
    board.locator("polyline", has_text="trial-3").dispatch_event("click")
    expect(sides).to_have_text(["trial-2", "trial-3"])
    board.get_by_role("row").filter(has_text="trial-0").get_by_role("button", name="new").click()
    expect(page.locator('[data-finding="config-differs"]')).to_contain_text("x: 8 → 2")
    expect(viewer.verdict).to_have_text("diverged")
    viewer.chart().press("End")
    expect(page.locator(".readout b")).to_have_text(["80", "20"])

    handle = board.locator(".handle").first
    handle.scroll_into_view_if_needed()
    box = handle.bounding_box()
    page.mouse.move(box["x"] + 9, box["y"] + 2)
    page.mouse.down()
    page.mouse.move(box["x"] + 9, box["y"] + box["height"] / 2, steps=2)
    page.mouse.up()
    expect(page).to_have_url(re.compile("ranges=.*trials="))
    viewer.open(page.url).drop("baseline", experiment)
    expect(board.locator("tbody td:nth-child(2)")).to_have_text(["trial-2", "trial-3"])
    expect(sides).to_have_text(["trial-2", "trial-0"])


def test_beside_plain_runs_an_experiment_is_its_best_trial(viewer, trainer, experiment, tmp_path):
    trainer("run", "line.toml", "--set", "x=8", "--out", "eight.zip")
    diff = trainer("diff", "eight.zip", experiment, "--json")
    assert viewer.compare(tmp_path / "eight.zip", experiment).agrees_with(diff)["verdict"] == "identical"
    expect(viewer.page.locator(".side .name").last).to_have_text("search.zip, trial-2")
    assert "identical" in trainer("report", "eight.zip", experiment).stdout


def test_names_of_trials_and_tasks_stay_text(viewer, experiment, tmp_path):
    with zipfile.ZipFile(experiment) as sound, zipfile.ZipFile(tmp_path / "odd.zip", "w") as odd:
        manifest = json.loads(sound.read("manifest.json"))
        for number, trial in enumerate(manifest["experiment"]["trials"]):
            trial.update(name=f"{HOSTILE}{number}", settings={HOSTILE: f"{HOSTILE}{number}"})
        for name in sound.namelist():
            odd.writestr(name, json.dumps(manifest) if name == "manifest.json" else sound.read(name))
    viewer.open().pick("baseline", tmp_path / "odd.zip")
    expect(viewer.page.locator(".axes b").first).to_have_text(HOSTILE)
    expect(viewer.page.locator(".side .name").last).to_have_text(f"{HOSTILE}2")
    assert viewer.page.locator("img").count() == 0

    task = "<img src=x>"
    viewer.open().pick("baseline", write_tasks(tmp_path / "tasks", {task: 0.5, "west": 0.5}, seeds=[0]))
    viewer.click("Tasks")
    expect(viewer.page.locator(".groups")).to_be_visible()
    expect(viewer.page.locator(".map th").first).to_have_text(task)
    assert viewer.page.locator("img").count() == 0
