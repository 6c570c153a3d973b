"""Gathers the licences of what a package carries, from the copies that Cargo and pixi have installed.

usage: notices.py FOLDER [LIBRARY...]     LIBRARY is a shared library of the pixi environment.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

PREFIX = Path(os.environ["CONDA_PREFIX"])
# Rust comes with the standard texts, for packages that name a licence and leave its text out.
RUST_DOCS = PREFIX / "share" / "doc" / "rust"
LICENCE_FILE = re.compile(r"licen[cs]e|copying|copyright|notice", re.IGNORECASE)
RULE = "=" * 100


def cargo(*arguments: str) -> str:
    return subprocess.run(["cargo", *arguments, "--locked"], check=True, stdout=subprocess.PIPE, text=True).stdout


def standard_text(name: str) -> str:
    return (RUST_DOCS / "licenses" / f"{name}.txt").read_text()


def linked_crates() -> set[str]:
    """`NAME vVERSION` of each crate in the binaries or the viewer. Macros and build scripts are not linked."""
    tree = ["tree", "--edges=normal,no-proc-macro", "--prefix=none"]
    lines = cargo(*tree, "--package=trainer", "--features=torch")
    lines += cargo(*tree, "--package=viewer", "--target=wasm32-unknown-unknown")
    return set(re.findall(r"^\S+ v\S+", lines, re.MULTILINE))


def crate_texts(folder: Path, licence: str, holders: str) -> list[str]:
    named = [path for path in folder.iterdir() if LICENCE_FILE.search(path.name)]
    files = sorted(file for path in named for file in [path, *path.rglob("*")] if file.is_file())
    # A link to the repository's licence can be published as a file that holds only its path.
    texts = [text for file in files if not (text := file.read_text()).startswith("../")]
    if texts:
        return texts
    choices = re.split(r" OR |/", licence)
    text = standard_text("MIT" if "MIT" in choices else choices[0])
    return [text.replace("<year> <copyright holders>", holders)]


def write_crates(out: Path) -> None:
    """Each distinct text is written once, under the crates that have it."""
    linked = linked_crates()
    crates_of_text = defaultdict(list)
    for crate in json.loads(cargo("metadata", "--format-version=1", "--features=trainer/torch"))["packages"]:
        name = f"{crate['name']} v{crate['version']}"
        if crate["source"] and name in linked:
            holders = ", ".join(crate["authors"]) or f"the authors of {crate['name']}"
            for text in crate_texts(Path(crate["manifest_path"]).parent, crate["license"], holders):
                crates_of_text[text.strip()].append(f"{name} ({crate['license']})\n")
    sections = [f"{RULE}\n{''.join(names)}{RULE}\n\n{text}\n\n" for text, names in crates_of_text.items()]
    (out / "rust-crates.txt").write_text("".join(sections))
    shutil.copy(RUST_DOCS / "COPYRIGHT-library.html", out / "rust-standard-library.html")


def write_libraries(out: Path, libraries: list[str]) -> None:
    """Makes a folder for each conda package that one of the libraries comes from."""
    wanted = {Path(library).resolve() for library in libraries}
    for record in sorted((PREFIX / "conda-meta").glob("*.json")):
        package = json.loads(record.read_text())
        files = [PREFIX.resolve() / file for file in package["files"]]
        if wanted.isdisjoint(files):
            continue
        wanted.difference_update(files)
        folder = out / f"{package['name']}-{package['version']}"
        info = Path(package["extracted_package_dir"]) / "info"
        if package["license"] == "GPL-3.0-only WITH GCC-exception-3.1":
            folder.mkdir()
            (folder / "COPYING").write_text(standard_text("GPL-3.0-or-later") + standard_text("GCC-exception-3.1"))
        else:
            shutil.copytree(info / "licenses", folder)
        about = json.loads((info / "about.json").read_text())
        (folder / "ORIGIN").write_text(
            f"{package['name']} {package['version']}, as conda-forge's build {package['build']}\n"
            f"Licence: {package['license']}\nProject: {about['home']}\n"
        )
    if wanted:
        sys.exit(f"No package of {PREFIX} holds {min(wanted)}, so its licence is unknown.")


def main() -> None:
    out = Path(sys.argv[1])
    out.mkdir(parents=True, exist_ok=True)
    write_crates(out)
    write_libraries(out, sys.argv[2:])


if __name__ == "__main__":
    main()
