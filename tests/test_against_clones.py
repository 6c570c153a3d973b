"""`trainer check --against` in the clones that CI services make, with submodules and Git LFS."""

import os
import shutil

import pytest
from project import Project, read_files

needs_lfs = pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not on PATH; `./x test` provides it")
ISOLATED = {"GIT_CONFIG_GLOBAL": os.devnull}


def create_upstream(directory, level_path):
    """A project that reads LEVEL from the file at `level_path`."""
    directory.mkdir()
    upstream = Project(directory)
    upstream.edit("LEVEL = 100", f"LEVEL = int(Path({level_path!r}).read_text())")
    upstream.suite("exact = true")
    upstream.git("init")
    upstream.git("config", "uploadpack.allowFilter", "true")
    return upstream


def clone_repository(upstream, *options):
    directory = upstream.folder.with_name("clone")
    upstream.git("clone", *options, f"file://{upstream.folder}", str(directory))
    return directory


def assert_diverges_from_parent(against, directory, env=None):
    """The parent commit's LEVEL is 100 and the last commit's 60. The repository must not change."""
    before = read_files(directory / ".git")
    case = against("diverged", revision="HEAD^", cwd=directory, env=ISOLATED | (env or {}))
    assert case["first_divergence"]["series"] == ["return"]
    assert read_files(directory / ".git") == before


@pytest.mark.parametrize("option", ["--filter=blob:none", "--filter=tree:0", "--depth=2"])
def test_partial_or_shallow_clone(against, tmp_path, option):
    upstream = create_upstream(tmp_path / "upstream", "data/level")
    for level in ("1", "100", "60"):
        upstream.write("data/level", level)
        upstream.commit()
    assert_diverges_from_parent(against, clone_repository(upstream, option))


def test_partial_clone_without_its_remote_says_so(trainer, tmp_path):
    upstream = create_upstream(tmp_path / "upstream", "level")
    for level in ("100", "60"):
        upstream.write("level", level)
        upstream.commit()
    directory = clone_repository(upstream, "--filter=blob:none")
    shutil.rmtree(upstream.folder)
    assert "remote" in trainer("check", "--against=HEAD^", cwd=directory, code=2).stderr


@pytest.mark.parametrize("is_cloned", [False, True])
@pytest.mark.parametrize("change", ["updated", "moved", "removed"])
def test_submodule_of_the_revision(against, tmp_path, change, is_cloned):
    library = create_upstream(tmp_path / "library", "unused")
    library.write("level", "100")
    library.commit()
    upstream = create_upstream(tmp_path / "upstream", "vendor/level")
    upstream.git("submodule", "add", "../library", "vendor")
    upstream.commit()
    if change == "removed":
        upstream.git("rm", "vendor")
        upstream.write("vendor/level", "60")
    else:
        library.write("level", "60")
        library.commit()
        upstream.git("submodule", "update", "--remote")
    if change == "moved":
        upstream.git("mv", "vendor", "third_party")
        upstream.edit("vendor/", "third_party/")
    upstream.commit()
    options = ["--depth=2", "--recurse-submodules", "--shallow-submodules"]
    assert_diverges_from_parent(against, clone_repository(upstream, *options) if is_cloned else upstream.folder)


def test_uninitialized_submodule_is_not_fetched(against, project, tmp_path):
    project.write(".gitmodules", '[submodule "unused"]\npath = unused\nurl = ./missing')
    project.suite("")
    project.commit()
    (tmp_path / "unused").mkdir()
    project.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},unused")
    project.git("commit", "-m", "Add a submodule")
    against("identical")


@needs_lfs
@pytest.mark.parametrize("is_cloned", [False, True])
def test_lfs_files_of_the_revision(against, tmp_path, is_cloned):
    upstream = create_upstream(tmp_path / "upstream", "level.bin")
    upstream.git("lfs", "install", "--local")
    upstream.git("lfs", "track", "*.bin")
    for level in ("100", "60"):
        upstream.write("level.bin", level)
        upstream.commit()
    directory, env = upstream.folder, {}
    if is_cloned:
        directory, env = clone_repository(upstream, "--depth=2"), {"GIT_LFS_SKIP_SMUDGE": "1"}
        upstream.git("-C", str(directory), "lfs", "install", "--local")
        upstream.git("-C", str(directory), "lfs", "pull")
    assert_diverges_from_parent(against, directory, env)


@pytest.mark.parametrize("git_directory", [".git", "absolute"])
def test_git_dir_of_a_hook_with_the_suite_in_a_subdirectory(against, tmp_path, git_directory):
    project = create_upstream(tmp_path / "training", "level")
    shutil.move(project.folder / ".git", tmp_path)
    project.write("level", "100")
    project.git("add", ".")
    project.git("commit", "-m", "Add training")
    project.write("level", "60")
    hook = {"GIT_DIR": ".git" if git_directory == ".git" else str(tmp_path / ".git"), "GIT_INDEX_FILE": ".git/index"}
    against("diverged", "--suite=training/lockstep.toml", env=hook)


def test_files_outside_a_sparse_checkout_are_not_changes(against, project):
    project.write("other/requirements.txt", "knobs==1")
    project.suite("")
    project.commit()
    project.git("sparse-checkout", "set", "training")
    against("identical")


def test_linked_worktree(against, tmp_path):
    upstream = create_upstream(tmp_path / "upstream", "level")
    for level in ("100", "60"):
        upstream.write("level", level)
        upstream.commit()
    upstream.git("worktree", "add", "--detach", "../linked")
    against("diverged", revision="HEAD^", cwd=tmp_path / "linked")
