"""The lock files agree with pyproject.toml and with each other, and work with any package index."""

import re
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
DECLARED = {
    "requirements.lock": PROJECT["project"]["dependencies"],
    "requirements-build.lock": PROJECT["build-system"]["requires"],
    "requirements-dev.lock": [line for line in PROJECT["dependency-groups"]["dev"] if isinstance(line, str)],
}


def pins(lock):
    return dict(re.findall(r"^(\S+)==(\S+)", (ROOT / lock).read_text(), re.MULTILINE))


@pytest.mark.parametrize("lock", DECLARED)
def test_the_lock_satisfies_what_is_declared(lock):
    locked = pins(lock)
    for requirement in map(Requirement, DECLARED[lock]):
        version = locked.get(canonicalize_name(requirement.name))
        assert version and version in requirement.specifier, f"{requirement}: run `make lock`"


def test_tests_run_on_the_versions_that_the_image_has():
    assert pins("requirements.lock").items() <= pins("requirements-dev.lock").items()


@pytest.mark.parametrize("lock", DECLARED)
def test_the_lock_names_no_host_or_path(lock):
    assert "/" not in (ROOT / lock).read_text()
