"""Every step of a move, in both directions, against every fault.

All of them run with SHARDWRIGHT_SOAK=1. Otherwise every step meets a kill, and every other fault a seeded sample
of steps.
"""

import os
import random

import pytest

from shardwright.move.flip import Flipper
from tests.postgres.faults.case import FAULTS, MOVING, STEPS, make_arena, other, run_case
from tests.postgres.faults.movers import Mover
from tests.support.resharding import order


def cases():
    points = [(direction, step) for direction, steps in STEPS.items() for step in steps]
    chance = random.Random(1)
    for fault in FAULTS:
        everywhere = fault == "kill" or os.environ.get("SHARDWRIGHT_SOAK")
        for direction, step in points if everywhere else chance.sample(points, 2):
            yield direction, step, fault


@pytest.fixture(scope="module")
def spare_arenas():
    return []


@pytest.mark.parametrize(("direction", "step", "fault"), list(cases()))
def test_a_move_survives(make_module_fleet, spare_arenas, direction, step, fault):
    fleet = spare_arenas.pop() if spare_arenas else make_arena(make_module_fleet)
    run_case(fleet, direction, step, fault)
    fleet.in_buckets("TRUNCATE writes, counters")
    spare_arenas.append(fleet)  # only a case that passed leaves servers that the next can use


def test_the_matrix_lists_every_step(make_fleet):
    fleet = make_arena(make_fleet)
    for direction, expected in STEPS.items():
        source = fleet.layout[MOVING]
        move, *conninfos = order(fleet, [MOVING], other(source))
        mover = Mover(move, dict(zip((source, other(source)), conninfos, strict=True)), direction == "back")
        expected = expected if direction == "back" else expected[: expected.index("done") + 1]
        assert [mover.step() for _ in expected] == expected
        with pytest.raises(EOFError):
            mover.step()


def without_the_drain():
    verify, drain = Flipper.verify, Flipper._drain

    def verify_with_drain(self, bucket):
        Flipper._drain = drain
        yield from verify(self, bucket)
        Flipper._drain = lambda self: None

    Flipper.verify = verify_with_drain


def without_the_checksum():
    Flipper._compare_rows = lambda *_, **__: 0


@pytest.mark.parametrize(
    ("step", "fault", "sabotage"),
    [
        ("vacuum-locked", "stall_stream", without_the_drain),
        ("streaming", "corrupt_copy", without_the_checksum),
    ],
)
def test_the_checker_notices_a_missing_safeguard(make_fleet, step, fault, sabotage):
    fleet = make_arena(make_fleet)
    run_case(fleet, "out", step, fault)
    with pytest.raises(AssertionError, match=r"lost \d+ of \d+ acknowledged writes"):
        run_case(fleet, "out", step, fault, sabotage)


def test_the_checker_notices_a_missing_fence(make_fleet):
    fleet = make_arena(make_fleet)
    no_fence = (
        "CREATE OR REPLACE FUNCTION shardwright.fence(grants jsonb) RETURNS void LANGUAGE sql AS 'SELECT'"
    )
    fleet.query(fleet.layout[MOVING], no_fence)
    with pytest.raises(AssertionError, match=r"lost \d+ of \d+ acknowledged writes"):
        run_case(fleet, "out", "done", "kill")
