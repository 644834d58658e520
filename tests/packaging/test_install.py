"""The package works when installed the ways users install it, away from the checkout."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PACKAGE = ROOT / "operator" / "shardwright"

IMPORT_EVERYTHING = """
import importlib, pkgutil, shardwright
for module in pkgutil.walk_packages(shardwright.__path__, "shardwright."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
        print(module.name)
"""


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=environment, text=True, capture_output=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


class Installation:
    def __init__(self, home, requirement, sources):
        self.home, self.sources = home, sources
        # The lock only chooses versions: a dependency that the package fails to declare stays missing.
        pins = re.findall(r"^\S+==\S+", (ROOT / "requirements.lock").read_text(), re.MULTILINE)
        (home / "pins.txt").write_text("\n".join(pins))
        run(sys.executable, "-m", "venv", "venv", cwd=home)
        self.run("pip", "install", "--no-compile", "--constraint", "pins.txt", requirement)

    def run(self, program, *arguments):
        return run(self.home / "venv" / "bin" / program, *arguments, cwd=self.home)


def from_wheel(home):
    # By way of the sdist, so that a file missing from either is noticed.
    run(sys.executable, "-m", "hatchling", "build", "--target", "sdist", "--directory", home, cwd=ROOT)
    [sdist] = home.glob("*.tar.gz")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", sdist, cwd=home)
    [wheel] = home.glob("*.whl")
    return Installation(home, wheel, {str(path.relative_to(PACKAGE)) for path in PACKAGE.rglob("*.sql")})


def from_git(home):
    committed = run("git", "ls-tree", "-r", "--name-only", "HEAD", cwd=PACKAGE).splitlines()
    return Installation(home, f"git+{ROOT.as_uri()}", {name for name in committed if name.endswith(".sql")})


@pytest.fixture(scope="module", params=[from_wheel, from_git], ids=["wheel", "git"])
def installed(request, tmp_path_factory):
    return request.param(tmp_path_factory.mktemp("install"))


def test_sql_files_and_type_marker_are_installed(installed):
    package = Path(installed.run("python", "-c", "import shardwright; print(*shardwright.__path__)").strip())
    assert package.is_relative_to(installed.home)
    assert installed.sources
    assert {str(path.relative_to(package)) for path in package.rglob("*.sql")} == installed.sources
    assert (package / "py.typed").exists()


def test_every_module_imports_with_the_declared_dependencies(installed):
    modules = installed.run("python", "-c", IMPORT_EVERYTHING).split()
    assert {"shardwright.client", "shardwright.controller", "shardwright.move"} <= set(modules)


def test_the_client_loads_no_kubernetes_library(installed):
    script = "import sys; from shardwright import Cluster, AsyncCluster; print(*sys.modules)"
    loaded = set(installed.run("python", "-c", script).split())
    assert "psycopg" in loaded
    assert not {"kopf", "kubernetes"} & loaded


@pytest.mark.parametrize("program", ["shardwright", "kubectl-shards"])
def test_the_command_plans_the_example(installed, program):
    old = ROOT / "manifests" / "examples" / "shop.yaml"
    (installed.home / "new.yaml").write_text(old.read_text().replace("shards: 2", "shards: 4"))
    plan = installed.run(program, "plan", "-f", "new.yaml", "--from", old)
    assert "main-2" in plan
    assert "main-3" in plan
