"""What a release wrote keeps opening. The files in `stored/` are never made again."""

import json
from pathlib import Path

import pytest
from runs import compared, curves

STORED = Path(__file__).with_name("stored")


@pytest.mark.parametrize("name", ["format-1-ppo", "format-1-dqn"])
def test_a_bundle_gives_its_points_its_policy_and_a_checkpoint_to_go_on_from(trainer, name):
    bundle = STORED / f"{name}.zip"
    assert trainer("export", bundle).stdout == (STORED / f"{name}.csv").read_text()
    (scored,) = json.loads(trainer("eval", bundle, "--json").stdout)["runs"]
    assert scored["mean"] == curves(trainer, bundle)[0][-1]
    trainer("run", STORED / f"{name}.toml", "--set", "steps=512", "--resume-from", bundle, "--out", "longer.zip")
    assert compared(trainer, bundle, "longer.zip")["verdict"] == "identical"
    assert len(curves(trainer, "longer.zip")[0]) == 5
