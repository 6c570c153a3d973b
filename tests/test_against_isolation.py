"""`trainer check --against` runs each side's own code and packages, or says that it cannot."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from project import read_files

NO_BYTECODE = {"PYTHONDONTWRITEBYTECODE": "1"}
ONE_SEED = "exact = true"

ENVIRONMENT = """
import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

class Signed(CartPoleEnv):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, +reward, *rest

gymnasium.register("Signed-v0", Signed, max_episode_steps=200)
"""

# Like scikit-build-core's, this finder comes before PYTHONPATH and maps module names to files.
IMPORT_HOOK = """
import importlib.util, sys

class Finder:
    def find_spec(self, name, path=None, target=None):
        if name in FILES:
            return importlib.util.spec_from_file_location(name, FILES[name])

sys.meta_path.insert(0, Finder())
"""


def create_environment(directory):
    """Returns the site-packages directory of a new virtual environment."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", directory], check=True)
    [site_packages] = directory.glob("lib/*/site-packages")
    return site_packages


def set_command(project, *launcher):
    project.write("toy.toml", f"command = {json.dumps([*map(str, launcher), '{out}', '{seed}'])}")


def write_wheel(directory, version, level):
    directory.mkdir(exist_ok=True)
    metadata_directory = f"knobs-{version}.dist-info"
    files = {
        "knobs.py": f"LEVEL = {level}",
        f"{metadata_directory}/METADATA": f"Metadata-Version: 2.1\nName: knobs\nVersion: {version}\n",
        f"{metadata_directory}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{metadata_directory}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{metadata_directory}/RECORD"])
    with zipfile.ZipFile(directory / f"knobs-{version}-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)


@pytest.fixture
def site_packages(project, tmp_path):
    """The project takes LEVEL from a package in `source/`, and runs in its own `.venv`."""
    project.edit("LEVEL = 100", "from agent.knobs import LEVEL")
    project.write("source/agent/__init__.py", "")
    project.write("source/agent/knobs.py", "LEVEL = 100")
    project.write("pyproject.toml", "")
    project.write(".gitignore", ".venv\n__pycache__")
    project.suite(ONE_SEED)
    set_command(project, ".venv/bin/python", "toy.py")
    return create_environment(tmp_path / ".venv")


def test_gymnasium_environment_comes_from_each_side(against, project):
    project.write("signed.py", ENVIRONMENT)
    project.write("specs/ppo.toml", 'algorithm = "ppo"\nenv = "signed:Signed-v0"\nsteps = 512\nppo.epochs = 1')
    project.write("lockstep.toml", f'[[case]]\nspec = "specs/ppo.toml"\n{ONE_SEED}')
    project.commit()
    against("identical", env=NO_BYTECODE)
    project.edit("+reward", "-reward", "signed.py")
    assert [row["key"] for row in against("diverged", env=NO_BYTECODE)["code_diff"]].count("sources") == 1


@pytest.mark.parametrize("route", ["pth", "hook", "isolated", "wrapper", "activated", "script"])
def test_editable_install_is_redirected(against, project, site_packages, tmp_path, route):
    env = dict(NO_BYTECODE)
    if route == "hook":
        names = {"agent": "__init__.py", "agent.knobs": "knobs.py"}
        files = {module: str(tmp_path / "source/agent" / name) for module, name in names.items()}
        (site_packages / "_agent_editable.py").write_text(f"FILES = {files}\n{IMPORT_HOOK}")
        (site_packages / "agent.pth").write_text("import _agent_editable\n")
    else:
        (site_packages / "agent.pth").write_text(f"{tmp_path / 'source'}\n")
    if route == "isolated":
        set_command(project, ".venv/bin/python", "-I", "-B", "toy.py")
    elif route == "wrapper":
        set_command(project, "sh", "-c", 'PYTHONPATH=. exec .venv/bin/python toy.py "$@"', "sh")
    elif route == "activated":
        env |= {"PATH": f"{tmp_path}/.venv/bin:{os.environ['PATH']}", "VIRTUAL_ENV": f"{tmp_path}/.venv"}
        set_command(project, "python", "toy.py")
    elif route == "script":
        project.write(".venv/bin/train", f"#!{tmp_path}/.venv/bin/python\nimport runpy; runpy.run_path('toy.py')")
        (tmp_path / ".venv/bin/train").chmod(0o755)
        set_command(project, ".venv/bin/train")
    project.commit()
    before = read_files(tmp_path / ".venv")
    assert against("identical", env=env)["findings"] == []
    project.write("source/agent/knobs.py", "LEVEL = 60")
    against("diverged", env=env)
    assert read_files(tmp_path / ".venv") == before


def test_installed_copy_of_changed_module_is_an_error(against, project, site_packages, tmp_path):
    shutil.copytree(tmp_path / "source/agent", site_packages / "agent")
    project.commit()
    project.write("source/agent/knobs.py", "LEVEL = 60")
    assert "the same copy of a changed module" in against("error", env=NO_BYTECODE)["reason"]
    project.suite(f'{ONE_SEED}\n[against]\npython_path = ["source"]')
    against("diverged", env=NO_BYTECODE)


def test_installed_copy_of_changed_package_data_is_an_error_in_isolated_mode(against, project, site_packages, tmp_path):
    shutil.copytree(tmp_path / "source/agent", site_packages / "agent")
    set_command(project, ".venv/bin/python", "-I", "toy.py")
    project.write("source/agent/assets/robot.xml", "")
    project.commit()
    against("identical")
    project.write("source/agent/assets/robot.xml", "<robot/>")
    assert "the same copy of a changed module" in against("error")["reason"]


def test_editable_install_in_a_system_interpreter_is_redirected(against, project, site_packages, tmp_path):
    interpreter = Path(sys.base_prefix, "bin", "python3")
    env = NO_BYTECODE | {"PYTHONUSERBASE": str(tmp_path / ".venv"), "PYTHONNOUSERSITE": ""}
    (site_packages / "agent.pth").write_text(f"{tmp_path / 'source'}\n")
    set_command(project, "env", "PYTHONPATH=", interpreter, "toy.py")
    project.commit()
    project.write("source/agent/knobs.py", "LEVEL = 60")
    against("diverged", env=env)


@pytest.mark.parametrize("loader", ["int(open(path).read()[8:])", "runpy.run_path(path)['LEVEL']"])
def test_changed_file_loaded_by_absolute_path_is_an_error(against, project, site_packages, tmp_path, loader):
    path = str(tmp_path / "source/agent/knobs.py")
    project.edit("from agent.knobs import LEVEL", f"import runpy; path = {path!r}; LEVEL = {loader}")
    project.commit()
    against("identical")
    project.write("source/agent/knobs.py", "LEVEL = 60")
    assert "loaded source/agent/knobs.py from the working tree" in against("error")["reason"]


def test_existing_sitecustomize_still_runs(against, project, site_packages):
    (site_packages / "sitecustomize.py").write_text("LEVEL = 100")
    project.edit("from agent.knobs import LEVEL", "LEVEL = sys.modules['sitecustomize'].LEVEL")
    project.commit()
    against("identical")


def test_build_runs_for_both_sides_outside_the_working_tree(against, project, tmp_path):
    project.edit("LEVEL = 100", "LEVEL = int(Path('level.out').read_text())")
    project.write("level.c", "100")
    project.write(".gitignore", "*.out")
    project.write("level.out", "100")
    project.suite(f'{ONE_SEED}\n[against]\nbuild = ["cp", "level.c", "level.out"]')
    project.commit()
    against("identical")
    project.write("level.c", "60")
    against("diverged")
    assert (tmp_path / "level.out").read_text() == "100"


def test_shared_build_of_changed_source_is_an_error(against, project, tmp_path):
    project.write("build/train", f'#!/bin/sh\nexec {sys.executable} -S toy.py "$@"')
    (tmp_path / "build/train").chmod(0o755)
    project.write(".gitignore", "build")
    project.write("train.c", "")
    project.suite(ONE_SEED)
    set_command(project, tmp_path / "build/train")
    project.commit()
    against("identical")
    project.write("train.c", "int level;")
    assert "both sides ran the same build, build/train" in against("error")["reason"]


@pytest.mark.parametrize("flags", [[], ["-I"]])
def test_dependency_change_in_shared_environment_is_an_error(against, project, site_packages, tmp_path, flags):
    set_command(project, ".venv/bin/python", *flags, "toy.py")
    (site_packages / "agent.pth").write_text(f"{tmp_path / 'source'}\n")
    project.write("requirements.txt", "knobs==1")
    project.commit()
    project.write("requirements.txt", "# A comment.\nknobs==1")
    project.write("requirements-dev.txt", "ruff")
    project.write("pyproject.toml", "[tool.ruff]\nline-length = 100")
    against("identical")
    project.write("requirements.txt", "knobs==2")
    assert "requirements.txt has changed" in against("error")["reason"]
    project.suite(f"{ONE_SEED}\n[against]\ndependencies = []")
    against("identical")


def test_build_installs_each_sides_dependencies_in_an_overlay(against, project, site_packages, tmp_path):
    for version, level in [(1, 100), (2, 60)]:
        write_wheel(tmp_path / "wheels", version, level)
    project.edit("from agent.knobs", "from knobs")
    project.write("requirements.txt", "knobs==1")
    pip = [sys.executable, "-m", "pip", "--python", ".venv/bin/python"]
    install = [*pip, "install", "--no-index", "--find-links=wheels", "--requirement=requirements.txt"]
    subprocess.run(install, cwd=tmp_path, check=True, capture_output=True)
    project.suite(f"{ONE_SEED}\n[against]\nbuild = {json.dumps(install)}")
    project.commit()
    before = read_files(tmp_path / ".venv")
    project.write("requirements.txt", "knobs==2")
    assert against("diverged")["platform_diff"] == [{"key": "knobs", "baseline": "1", "new": "2"}]
    assert read_files(tmp_path / ".venv") == before


@pytest.mark.skipif(not shutil.which("uv"), reason="uv is not on PATH; `./x test` provides it")
@pytest.mark.parametrize("environment_name", [".venv", "elsewhere"])
def test_uv_run_leaves_the_users_environment_alone(against, project, tmp_path, environment_name):
    env = NO_BYTECODE | {"UV_OFFLINE": "1", "UV_PYTHON": sys.executable, "UV_CACHE_DIR": str(tmp_path / "cache")}
    if environment_name != ".venv":
        env["UV_PROJECT_ENVIRONMENT"] = str(tmp_path / environment_name)
    for version, level in [(1, 100), (2, 60)]:
        write_wheel(tmp_path / "wheels", version, level)
    project.edit("LEVEL = 100", "from agent import LEVEL")
    project.write("src/agent/__init__.py", "from knobs import LEVEL")
    project.write(
        "pyproject.toml",
        '[project]\nname = "agent"\nversion = "1"\nrequires-python = ">=3.9"\ndependencies = ["knobs==1"]\n'
        '[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n'
        '[tool.uv]\nno-index = true\nfind-links = ["wheels"]',
    )
    project.write(".gitignore", f"{environment_name}\ncache")
    project.suite(ONE_SEED)
    set_command(project, "uv", "run", "python", "toy.py")

    def synchronize_environment():
        subprocess.run(["uv", "sync"], cwd=tmp_path, env=os.environ | env, check=True, capture_output=True)
        return read_files(tmp_path / environment_name)

    before = synchronize_environment()
    project.commit()
    against("identical", env=env)
    assert read_files(tmp_path / environment_name) == before
    project.edit("knobs==1", "knobs==2", "pyproject.toml")
    before = synchronize_environment()
    assert against("diverged", env=env)["platform_diff"] == [{"key": "knobs", "baseline": "1", "new": "2"}]
    assert read_files(tmp_path / environment_name) == before


@pytest.mark.parametrize("flags", [[], ["-I"]])
def test_package_upgrade_is_recorded_as_a_platform_difference(trainer, project, tmp_path, flags):
    site_packages = create_environment(tmp_path / ".venv")
    set_command(project, ".venv/bin/python", *flags, "toy.py")
    (site_packages / "Some_Simulator-1.0.dist-info").mkdir()
    trainer("run", "toy.toml", "--seed=0", "--out=before.zip")
    (site_packages / "Some_Simulator-1.0.dist-info").rename(site_packages / "Some_Simulator-2.0.dist-info")
    result = json.loads(trainer("run", "toy.toml", "--seed=0", "--baseline=before.zip", "--json").stdout)
    assert result["platform_diff"] == [{"key": "some-simulator", "baseline": "1.0", "new": "2.0"}]
    libraries = json.loads(zipfile.ZipFile(tmp_path / "before.zip").read("manifest.json"))["libraries"]
    assert libraries["python"] == sys.version.split()[0]
