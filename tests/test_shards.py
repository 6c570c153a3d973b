"""`--shard`, `trainer merge`, and runs that take turns on devices."""

import json
import zipfile

from test_slurm import assert_identical, runs

SPEC = ("run", "ppo-cartpole", "--set=steps=2048")


def test_merged_shards_are_the_whole_trial_and_can_be_extended(trainer, tmp_path):
    trainer(*SPEC, "--seeds=0..5", "--out=whole.zip")
    for shard in (3, 1, 2):
        trainer(*SPEC, "--seeds=0..5", f"--shard={shard}/3", f"--out=shards/{9 - shard}/part.zip")
    assert [run["id"] for run in runs(tmp_path / "shards/8/part.zip")] == ["seed-0", "seed-3"]
    trainer("merge", "shards")
    assert_identical(trainer, tmp_path, "whole.zip", "merged.zip")
    assert "exists already" in trainer("merge", "shards", code=2).stderr
    assert "would be lost" in trainer(*SPEC, "--shard=1/3", "--resume", "--out=merged.zip", code=2).stderr

    trainer(*SPEC, "--seed=5", "--out=more.zip")
    trainer("merge", "merged.zip", "more.zip", "--force")
    trainer(*SPEC, "--seeds=0..6", "--out=whole.zip", "--resume")
    assert_identical(trainer, tmp_path, "whole.zip", "merged.zip")


def test_shards_that_do_not_make_a_whole_are_refused(trainer, tmp_path):
    trainer(*SPEC, "--seeds=0..4", "--shard=1/2", "--out=1.zip")
    trainer(*SPEC, "--seeds=0..4", "--shard=2/2", "--out=2.zip", "--set=gamma=0.5")
    (tmp_path / "cut.zip").write_bytes((tmp_path / "1.zip").read_bytes()[:-100])
    for shards, words in [
        (["1.zip"], "has seed-1 and seed-3"),
        (["1.zip", "1.zip"], "seed-0 is in both"),
        (["1.zip", "2.zip"], "`gamma`"),
        (["cut.zip"], "cannot read the bundle cut.zip"),
        (["1.zip", "none.zip"], "none.zip"),
    ]:
        assert words in trainer("merge", *shards, code=2).stderr
    assert "give --seeds" in trainer(*SPEC, "--shard=1/2", code=2).stderr
    assert "would be empty" in trainer(*SPEC, "--seed=0", "--shard=2/2", code=2).stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1.zip", "2.zip", "cut.zip"]


def test_gates_are_judged_when_the_shards_are_merged(trainer, project, tmp_path):
    project.spec(more='gates = [{ series = "return", min = 1000 }]')
    for shard in (1, 2):
        trainer("run", "toy.toml", "--seeds=0..3", f"--shard={shard}/2", f"--out=shards/{shard}.zip")
    zipfile.ZipFile(tmp_path / "shards/1.zip.logs/seed-0/model.zip", "w").close()
    assert "met by 0 of 3 runs" in trainer("merge", "shards", code=1).stdout


def test_the_shards_of_a_check_share_its_cases(trainer, project):
    project.write("lockstep.toml", "".join(f'[[case]]\nspec = "toy.toml"\nname = "{name}"\n' for name in "abc"))
    trainer("accept")
    shards = [json.loads(trainer("check", "--json", f"--shard={shard}/2").stdout)["cases"] for shard in (1, 2)]
    assert [[case["name"] for case in cases] for cases in shards] == [["a", "c"], ["b"]]


def test_a_commands_runs_take_the_listed_gpus_in_turn(trainer, project, tmp_path):
    def printed(*arguments, visible):
        project.spec(*arguments, more='device = "cuda:0,2"')
        trainer("run", "toy.toml", "--seeds=0..3", "--force", env={"CUDA_VISIBLE_DEVICES": visible})
        return [path.read_text().split("\n")[0] for path in sorted(tmp_path.glob("toy.zip.logs/*.out"))]

    project.edit("\nseed = {", "\nprint(args.env, os.environ['CUDA_VISIBLE_DEVICES'])\nseed = {")
    assert printed(visible="4,5,6") == ["None 4", "None 6", "None 4"]
    assert printed("--env={device}", visible="4,5,6") == ["cuda:0 4,5,6", "cuda:2 4,5,6", "cuda:0 4,5,6"]
    project.spec()
    refusal = trainer("run", "toy.toml", "--device=cuda:1", "--force", code=2, env={"CUDA_VISIBLE_DEVICES": "4"})
    assert "there is no cuda:1" in refusal.stderr
