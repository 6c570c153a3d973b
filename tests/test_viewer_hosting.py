"""The viewer on a web server: static sites, bundles named in the address, and `trainer view`."""

import gzip
import http.client
import signal
import subprocess
import time
import zipfile
from urllib.parse import urlsplit

import pytest
from browser import DIST, NEW_COLOR, places_of, write_run, write_trial
from conftest import TRAINER
from playwright.sync_api import expect


def test_the_app_is_under_one_and_a_half_megabytes():
    assert sum(len(gzip.compress(file.read_bytes())) for file in DIST.iterdir() if file.is_file()) < 1_500_000


def test_the_empty_page_offers_a_real_example(viewer, trainer, view):
    example = [DIST / "example" / name for name in ("baseline.zip", "low-discount.zip")]
    for address in viewer.address, view():
        viewer.open(address).page.get_by_role("link", name="Open an example").click()
        assert viewer.agrees_with(trainer("diff", *example, "--json", code=1))["verdict"] == "regressed"
        assert places_of(viewer.pixels(), NEW_COLOR)


def test_the_address_names_what_to_load(viewer, trainer, served, tmp_path):
    for name, level in ("before", 100), ("after", 80):
        with zipfile.ZipFile(tmp_path / f"{name}.zip", "w") as archive:
            for file in write_trial(tmp_path / name, level).glob("*/*"):
                archive.write(file, file.relative_to(tmp_path))
    viewer.open(f"{viewer.address}?baseline=../before.zip&new={served}/after.zip")
    viewer.agrees_with(trainer("diff", "before.zip", "after.zip", "--json", code=1))

    viewer.open(f"{viewer.address}?baseline=../before.zip&new=../absent.zip")
    expect(viewer.page.get_by_role("alert")).to_contain_text("absent.zip: the server answered 404")
    expect(viewer.page.locator(".side .count")).to_have_text("8 runs")


def test_a_site_works_from_a_sub_path(viewer, trainer, served, tmp_path):
    for name, level in ("main", 100), ("worse <b>", 80), ("same", 101):
        write_trial(tmp_path / name, level)
    for _ in range(2):
        trainer("report", "main", "worse <b>", "same", "--out", "deep/down/site")
    for name, verdict in ("worse <b>", "regressed"), ("same", "pass"):
        page = viewer.open(f"{served}/deep/down/site/").page
        expect(page.get_by_role("row").filter(has_text=name).locator(".badge")).to_have_text(verdict)
        page.get_by_role("link", name=name).click()
        assert viewer.agrees_with(trainer("diff", "main", name, "--json", code=None))["verdict"] == verdict
        assert places_of(viewer.pixels(), NEW_COLOR)


def test_a_site_does_not_replace_another(trainer, tmp_path):
    write_trial(tmp_path / "main", 100)
    (tmp_path / "index.html").write_text("my home page")
    assert "not a Lockstep report" in trainer("report", "main", "--out", ".", code=2).stderr
    assert (tmp_path / "index.html").read_text() == "my home page"


@pytest.fixture
def view(tmp_path):
    """Starts `trainer view` and gives its address."""
    servers = []

    def start(*paths):
        command = [TRAINER, "view", *paths, "--port", "0"]
        servers.append(subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True))
        return servers[-1].stdout.readline().strip()

    yield start
    for server in servers:
        server.terminate()
        server.communicate()


def test_view_follows_a_run_that_is_still_training(viewer, view, tmp_path):
    write_run(tmp_path / "before", {"return": [1, 2, 3, 4]})
    trace = write_run(tmp_path / "after", {"return": [1, 2]}) / "trace.csv"
    viewer.open(view("before", "after"))
    expect(viewer.verdict).to_have_text("failed")
    with trace.open("a") as file:
        file.write("2,3\n3,4\n")
    expect(viewer.verdict).to_have_text("identical")
    with trace.open("a") as file:
        file.write("4,77\n")
    expect(viewer.page.locator('[data-finding="longer"]')).to_be_visible()
    viewer.chart().press("End")
    expect(viewer.page.locator(".readout b")).to_have_text("77")


def test_view_follows_our_own_training_into_its_bundle(viewer, view, tmp_path):
    command = [TRAINER, "run", "ppo-cartpole", "--seed", "3", "--set", "steps=100000000", "--out", "live.zip"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as training:
        try:
            while not (tmp_path / "live.zip.checkpoints" / "spec.toml").exists():
                assert training.poll() is None
                time.sleep(0.01)
            viewer.open(view("live.zip")).page.get_by_label("Evidence").get_by_role("button", name="Runs").click()
            row = viewer.page.locator("tbody tr")
            expect(row).to_contain_text("seed-3")
            expect(row).not_to_have_text(row.text_content())
        finally:
            training.send_signal(signal.SIGINT)
    expect(row).to_contain_text("interrupted")


def test_view_answers_only_for_its_own_name_and_its_own_runs(view, tmp_path):
    write_run(tmp_path / "run", {"return": [1, 2]})
    (tmp_path / "private.txt").write_text("not given")
    address = urlsplit(view("run"))
    assert address.hostname == "127.0.0.1"

    def status(path, host=address.netloc, method="GET", prefix=address.path[:-1]):
        connection = http.client.HTTPConnection(address.hostname, address.port)
        connection.request(method, prefix + path, headers={"Host": host})
        return connection.getresponse().status

    assert status("/runs.bin") == status("/runs.bin", host=f"localhost:{address.port}") == 200
    assert status("/runs.bin", host="example.test") == status("/", host="localhost.example.test") == 403
    assert status("/private.txt") == status("/../private.txt") == status("/run/trace.csv") == 404
    assert status("/runs.bin", method="POST") == 405
    other_token = urlsplit(view("run")).path[:-1]
    assert len(other_token) == 33 and status("") == 302
    for prefix in ("", address.path[:-2], other_token):
        assert status("/runs.bin", prefix=prefix) == status("/", prefix=prefix) == 403
