"""The trainer's folders depend on each other one way, as docs/architecture.md lists them."""

import re

from conftest import ROOT

SOURCE = ROOT / "trainer" / "src"


def test_each_folder_uses_only_those_in_the_rows_below_it():
    table = (ROOT / "docs" / "architecture.md").read_text().partition("| Folders |")[2].partition("\n\n")[0]
    rows = [re.findall(r"`(\w+)`", line.split("|")[1]) for line in table.splitlines()[2:]]
    depth = {folder: index for index, row in enumerate(rows) for folder in row}
    assert {path.name for path in SOURCE.iterdir()} == {*depth, "bin", "lib.rs"}
    for folder in depth:
        for file in (SOURCE / folder).rglob("*.rs"):
            code = "" if file.name.endswith("tests.rs") else file.read_text().partition("\nmod tests {")[0]
            paths = ",".join(several or one for several, one in re.findall(r"crate::(?:\{(.*?)\}|(\w+))", code, re.S))
            used = set(re.findall(r"(?:^|,)\s*(\w+)", paths)) - {folder}
            assert [name for name in used if depth[name] <= depth[folder]] == [], file
