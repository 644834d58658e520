"""Spin searches every state of flip.pml. Run with -s to see how many there are."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

MODEL = Path(__file__).with_name("flip.pml")


def bounds(movers, closers, flips=2, copies=1, failovers=1):
    return {"MOVERS": movers, "CLOSERS": closers, "FLIPS": flips, "COPIES": copies, "FAILOVERS": failovers}


# Everything at once is too much for a quick run, so each search gives up something different.
SEARCHES = {
    "two-movers": bounds(movers=2, closers=0, failovers=2),
    "recopy": bounds(movers=1, closers=1, copies=2),
    "two-closers": bounds(movers=1, closers=2, copies=2, failovers=0),
    "all-but-the-way-back": bounds(movers=2, closers=1, flips=1),
    "all-but-failover": bounds(movers=2, closers=1, failovers=0),
}
if os.environ.get("SHARDWRIGHT_SOAK") == "1":
    SEARCHES |= {
        "soak-everything": bounds(movers=2, closers=1),
        "soak-two-movers": bounds(movers=2, closers=0, flips=3, failovers=2),
        "soak-recopy": bounds(movers=1, closers=1, flips=3, copies=3),
    }

# The safeguard taken out, the property that then fails, and a search that passes with it in.
CONTROLS = [
    ("DRAIN", "NOTHING_LOST", "two-movers"),
    ("FENCE", "ONE_SERVER", "two-movers"),
    ("TABLE_LOCKS", "NOTHING_LOST", "two-movers"),
    ("TARGET_GATE", "SERVED_AGAIN", "two-movers"),
    ("CONFIRM_OWNER", "SERVED_AGAIN", "two-movers"),
    ("CONFIRM_READY", "SERVED_AGAIN", "two-movers"),
    ("CONFIRM_RETIREMENT", "ONE_SERVER", "two-movers"),
    ("SHUT_CAS", "SERVED_AGAIN", "two-movers"),
    ("READY_CAS", "MOVABLE_AGAIN", "recopy"),
    ("DROP_CAS", "GOOD_COPY_KEPT", "two-closers"),
    ("TIMELINE", "NOTHING_LOST", "two-movers"),
    ("UNPUBLISH", "NOTHING_DOUBLED", "two-movers"),
    ("ONE_CONNECTION", "NOTHING_LOST", "two-movers"),
    ("SESSION_AFTER_ALONE", "ONE_SERVER", "two-movers"),
    ("MARK_CLOSING", "SERVED_AGAIN", "recopy"),
    ("SECOND_MARK", "SERVED_AGAIN", "recopy"),
    ("OWNERSHIP_CHECK", "DROPS_OWNED", "recopy"),
    ("CONFIRM_DROP", "DROPS_OWNED", "recopy"),
]


def search(directory, switches, optimize="-O0"):
    """The verifier's report. It exits with 0 whatever it finds."""

    def run(*command):
        done = subprocess.run(command, cwd=directory, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    shutil.copy(MODEL, directory)
    run("spin", *(f"-D{name}={value}" for name, value in switches.items()), "-a", MODEL.name)
    run("gcc", optimize, "-w", "-DSAFETY", "-DNOREDUCE", "-DMEMLIM=3500", "-o", "pan", "pan.c")
    # -E: the processes never end, and that is no error.
    return run("./pan", "-E", "-m100000", "-w24")


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", SEARCHES)
def test_every_property_holds_in_every_state(tmp_path, name):
    report = search(tmp_path, SEARCHES[name], optimize="-O1")

    assert "errors: 0" in report, report
    assert "Full statespace search" in report, report
    assert not re.search("Search not completed|depth too small|out of memory|MEMLIM", report), report
    print(name, SEARCHES[name], re.search(r"\S+ states, stored", report)[0])


@pytest.mark.parametrize(("safeguard", "broken", "name"), CONTROLS)
def test_a_property_fails_without_each_safeguard(tmp_path, safeguard, broken, name):
    report = search(tmp_path, SEARCHES[name] | {"WITHOUT": safeguard, "PROPERTY": broken})

    assert "assertion violated property_holds" in report, report


def test_every_switch_in_the_model_has_a_control():
    switches = re.findall(r"\b(?:check|off)\(([A-Z_]+)", MODEL.read_text())

    assert set(switches) == {safeguard for safeguard, _, _ in CONTROLS}


def test_the_search_reaches_the_way_back_with_a_recopy_and_a_failover(tmp_path):
    report = search(tmp_path, SEARCHES["recopy"] | {"PROPERTY": "NEVER_BACK"})

    assert "assertion violated property_holds" in report, report
