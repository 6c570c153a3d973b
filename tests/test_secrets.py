"""Secrets reach the command or environment, and no file or output that Lockstep writes. All of them are made up."""

import json
import re
import zipfile

import pytest

SPEC = """api_key = "Fake_spec"
word = "Fake_indirect"
rate = 1
[search]
confirm = 2
space.rate = [1, 2]
"""
ARGUMENTS = ("--api-key={api_key}", "--password", "{word}", "--token", "Fake_argument", "--rate={rate}")
LEAKY_SCRIPT = """args, others = parser.parse_known_args()
assert "…" not in str(others)
params = {"argv": sys.argv, "login": others[2], "hub": {"hfToken": "Fake_log"}}
(args.out / "params.json").write_text(json.dumps(params))
import atexit
atexit.register(print, sys.argv, "logged in with", others[2], os.environ["TRACKER_KEY"], "DB_PASSWORD=Fake_printed")
"""
ENV = {"TRACKER_KEY": "Fake_variable"}


def find_secrets(path):
    content = path.read_bytes()
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as bundle:
            content = b"".join(map(bundle.read, bundle.namelist()))
    return re.findall(rb"Fake_\w+", content)


@pytest.fixture
def leaky_project(project):
    project.edit("args = parser.parse_args()\n", LEAKY_SCRIPT)
    project.spec(*ARGUMENTS, more=SPEC)
    project.suite('seeds = "0..1"')
    return project


def test_no_output_contains_a_secret(trainer, leaky_project, tmp_path):
    results = [
        trainer("run", "toy.toml", "--seed=0", "--out=run.zip", env=ENV),
        trainer("search", "toy.toml", "--seed=0", "--out=search.zip", "--json", env=ENV),
        trainer("accept", env=ENV),
        trainer("show", "run.zip", "--json"),
        trainer("run", "toy.toml", "--set=api_key.inner=Fake_error", "--set=hf_token=Fake_error", code=2),
        trainer("run", "toy.toml", "--set=hf_token=Fake_error", code=2),
    ]
    leaky_project.spec(*ARGUMENTS, "--fault=crash", more=SPEC.replace("Fake_", "Fake_rotated_"))
    results += [trainer("check", *options, code=1, env=ENV) for options in ([], ["--json"])]
    assert "logged in with … …" in results[-2].stdout
    assert [result.args for result in results if "Fake_" in result.stdout + result.stderr] == []
    paths = [tmp_path / name for name in ("run.zip", "search.zip", "search.best.toml", "traces/toy.toml")]
    paths += [path for path in (tmp_path / "lockstep-report").rglob("*") if path.is_file()]
    assert {"params.json", "seed-0.out", "summary.md"} <= {path.name for path in paths}
    assert {path: secrets for path in paths if (secrets := find_secrets(path))} == {}

    assert "--set" in trainer("run", "search.best.toml", code=2).stderr


def test_rotated_secret_is_no_config_difference_and_allows_resume(trainer, leaky_project):
    trainer("run", "toy.toml", "--seed=0", "--out=old.zip", env=ENV)
    rotated = ("--set=api_key=Fake_new", "--set=word=Fake_newer")
    trainer("run", "toy.toml", "--seed=0", *rotated, "--out=new.zip", env=ENV)
    assert json.loads(trainer("diff", "old.zip", "new.zip", "--json").stdout)["config_diff"] == []
    trainer("run", "toy.toml", "--seeds=0..2", *rotated, "--out=old.zip", "--resume", env=ENV)


def test_secret_in_a_stored_baseline_is_not_printed(trainer, project):
    project.suite('seeds = "0..1"')
    trainer("accept")
    project.edit("[config]\n", '[config]\nhf_token = "Fake_stored"\n', "traces/toy.toml")
    assert json.loads(trainer("check", "--json").stdout)["cases"][0]["config_diff"] == []


def test_external_configs_differ_only_in_hyperparameters(trainer, project):
    for side, size in ("a", 1), ("b", 2):
        config = {
            "wandb_key": f"Fake_{side}",
            "storage": f"mysql://me:Fake_{side}@db",
            "argv": [f"--token=Fake_{side}"],
        }
        project.write(f"{side}/config.json", json.dumps(config | {"max_tokens": size, "obs_key": side}))
        project.write(f"{side}/log.csv", "step,return\n1,1\n2,2\n")
    output = trainer("diff", "a", "b", "--json").stdout
    assert [row["key"] for row in json.loads(output)["config_diff"]] == ["max_tokens", "obs_key"]
    assert "Fake_" not in output + trainer("show", "a", "--json").stdout


def test_searched_secret_values_get_their_own_runs(trainer, project):
    project.spec("--env={token}", more='token = "A"\n[search]\nconfirm = 0\nspace.token = ["Fake_a", "Fake_longer"]')
    result = json.loads(trainer("search", "toy.toml", "--seed=0", "--json").stdout)
    assert len({trial["objective"] for trial in result["trials"]}) == 2 and "Fake_" not in str(result)
    trainer("search", "toy.toml", "--seed=0", "--resume")
