"""One cell of the fault matrix: a move under traffic, a fault after one of its steps, and the checks."""

from contextlib import ExitStack, suppress

import psycopg

from shardwright.move.errors import MoveError
from tests.postgres.faults.movers import Mover
from tests.support.proxy import Proxy
from tests.support.resharding import Operator, assert_tidy, close_way_back, links, move, moves, order
from tests.support.traffic import SCHEMA, Traffic
from tests.support.wait import until

COPY_STEPS = [
    *(
        "checked",
        "published",
        "tables-created",
        "slot-created",
        "rows-copied",
        "indexed",
        "subscribed",
        "streaming",
    ),
]
FLIP_STEPS = [
    *(
        "verify-shut",
        "snapshots-opened",
        "verified",
        "vacuum-locked",
        "target-gate-taken",
        "source-shut",
        "drained",
    ),
    *("ready", "retired", "activated"),
]
LAST_STEPS = ["done", "marked-closing", "streams-dropped", "copies-dropped"]
STEPS = {
    "out": ["taken-over", *COPY_STEPS, *FLIP_STEPS, *LAST_STEPS],
    "back": ["taken-over", *FLIP_STEPS, *LAST_STEPS],
}

MOVING = 0


def make_arena(make_fleet, buckets=2):
    fleet = make_fleet(buckets=buckets, standbys=True)
    fleet.in_buckets(SCHEMA)
    return fleet


def traffic_on(fleet, keys):
    return Traffic(fleet.uri, keys, workers=2, stale_workers=1, gateless_workers=1)


def other(shard):
    return "main-1" if shard == "main-0" else "main-0"


def tidy_up(fleet):
    """What the operator does once the rollback window is over."""

    def tidied():
        with suppress(MoveError, psycopg.Error):
            close_way_back(fleet)
        return (
            not links(fleet)
            and not Operator(fleet, runs_movers=False).reconcile_once(2, may_plan=False).actions
        )

    until(tidied, "every link to be closed", interval=0.1)


class Case:
    def __init__(self, fleet, traffic, stack, sabotage):
        self.fleet, self.traffic, self._stack, self._sabotage = fleet, traffic, stack, sabotage
        source = fleet.layout[MOVING]
        self.shards = {"source": source, "target": other(source)}
        self.move, _, _ = order(fleet, [MOVING], other(source))
        self.proxies = {
            side: stack.enter_context(Proxy(fleet.conninfo(name))) for side, name in self.shards.items()
        }
        self.mover = self.start_mover()

    def start_mover(self):
        conninfos = {name: self.proxies[side].conninfo for side, name in self.shards.items()}
        mover = Mover(self.move, conninfos, cleans_up=True, sabotage=self._sabotage)
        self._stack.callback(mover.kill)
        return mover

    def kill(self):
        self.mover.kill()
        self.traffic.wait_for_progress()  # with no mover and no operator
        self.mover = self.start_mover()

    def freeze(self):
        self.mover.freeze()
        self.traffic.wait_for_progress()
        self.start_mover().release().wait()
        self.mover.thaw()

    def cut(self, side):
        self.proxies[side].cut()

    def black_hole(self, side):
        self.proxies[side].black_hole()
        self.mover.release()
        self.traffic.wait_for_progress()
        if not self.fleet.query(
            self.shards["source"], "SELECT 1 FROM shardwright.moves WHERE state = 'open'"
        ):
            self.mover.has_ended(1)
            self.proxies[side].cut()  # cleaning up relies on TCP's keepalives, which a proxy answers

    def restart(self, side):
        server = self.fleet.primaries[self.shards[side]]
        server.stop()
        server.start()

    def fail_over(self, side):
        self.fleet.fail_over(self.shards[side])

    def fail_over_losing_a_step(self, side):
        """The standby that takes over has missed whatever the mover did next."""
        self.fleet.primaries[self.shards[side]].starve_standby()
        with suppress(EOFError):
            self.mover.step(timeout=2)
        self.fail_over(side)

    def stall_stream(self):
        """The stream to the target stops, and the mover gets as far as it can before it starts again."""
        target = self.shards["target"]
        streams = self.fleet.query(target, "SELECT subname FROM pg_subscription WHERE subenabled")
        for (stream,) in streams:
            self.fleet.query(target, f"ALTER SUBSCRIPTION {stream} DISABLE")
        until(
            lambda: not self.fleet.query(target, "SELECT 1 FROM pg_stat_subscription WHERE pid IS NOT NULL")
        )
        self.traffic.wait_for_progress()
        self.mover.release().has_ended(3)
        for (stream,) in streams:
            with suppress(psycopg.errors.UndefinedObject, psycopg.errors.ObjectNotInPrerequisiteState):
                self.fleet.query(target, f"ALTER SUBSCRIPTION {stream} ENABLE")

    def corrupt_copy(self):
        """Not in the matrix, since it makes sense only between the copy and its check."""
        self.fleet.query(
            self.shards["target"], "DELETE FROM bucket_0000.writes WHERE run = %s", [self.traffic.run]
        )


SIDED = ("cut", "black_hole", "restart", "fail_over", "fail_over_losing_a_step")
FAULTS = [
    "kill",
    "freeze",
    "stall_stream",
    *(f"{kind}:{side}" for kind in SIDED for side in ("source", "target")),
]
FELT_BY_CLIENTS = ("restart", "fail_over")


def run_case(fleet, direction, step, fault, sabotage=None):
    if direction == "back":
        move(fleet, [MOVING], other(fleet.layout[MOVING]))
    with traffic_on(fleet, fleet.keys_in(MOVING, 2) + fleet.keys_in(1)) as traffic, ExitStack() as stack:
        traffic.wait_for_progress()
        case = Case(fleet, traffic, stack, sabotage)
        case.mover.run_until(step)
        kind, *side = fault.split(":")
        getattr(case, kind)(*side)
        case.mover.release().wait()
        if moves(fleet):  # a failover took back the word "done", and the operator would run the Job again
            assert not moves(fleet)[0].remaining
            case.start_mover().release().wait()
        traffic.wait_for_progress()
        tidy_up(fleet)
        traffic.wait_for_progress()
    traffic.check(faults=fault.startswith(FELT_BY_CLIENTS), id_blocks=False)
    assert fleet.layout[MOVING] == case.shards["target"]
    assert_tidy(fleet)
