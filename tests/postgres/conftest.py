import subprocess

import pytest

from tests.support.fleet import fleets
from tests.support.servers import bin_dir, server_template


def pytest_report_header():
    return subprocess.check_output([bin_dir() / "postgres", "--version"], text=True).strip()


@pytest.fixture(scope="session")
def template():
    with server_template() as directory:
        yield directory


@pytest.fixture
def make_fleet(template):
    with fleets(template) as make:
        yield make


@pytest.fixture(scope="module")
def make_module_fleet(template):
    with fleets(template) as make:
        yield make
