import os
import re
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.fleet import Fleet
from tests.support.servers import bin_dir, give_to_server, initdb


def pytest_report_header():
    return subprocess.check_output([bin_dir() / "postgres", "--version"], text=True).strip()


@contextmanager
def server_directory():
    """Not under pytest's own temporary directory, which the server's user cannot enter."""
    directory = Path(tempfile.mkdtemp(prefix="shardwright-"))
    give_to_server(directory)
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


@pytest.fixture(scope="session")
def template():
    os.environ["PATH"] = f"{bin_dir()}{os.pathsep}{os.environ['PATH']}"  # movers need this version's pg_dump
    with server_directory() as directory:
        initdb(directory / "template")
        yield directory / "template"


@contextmanager
def fleets(template):
    made = []

    def make(shards=2, buckets=4, owners=None, **options):
        """Bucket n has remainder n, and starts on shard n modulo `owners`. With no buckets, none is founded."""
        directory = root / str(len(made))
        directory.mkdir()
        give_to_server(directory)
        fleet = Fleet(directory, template, **options)
        made.append(fleet)
        fleet.grow(shards)
        if buckets:
            fleet.found([f"main-{bucket % (owners or shards)}" for bucket in range(buckets)])
        return fleet

    with server_directory() as root:
        try:
            yield make
        finally:
            for fleet in made:
                fleet.close()
            for log in sorted(root.glob("*/*.log")):  # shown only if the test failed
                lines = log.read_text(errors="replace").splitlines()
                complaints = [
                    line for line in lines if re.search("ERROR|FATAL|PANIC", line) and "MOVED" not in line
                ]
                print(f"--- {log.name}", *complaints[-8:], sep="\n")


@pytest.fixture
def make_fleet(template):
    with fleets(template) as make:
        yield make


@pytest.fixture(scope="module")
def make_module_fleet(template):
    with fleets(template) as make:
        yield make
