"""Moving buckets on plain servers, with threads in place of the operator and its Jobs."""

import threading
from datetime import timedelta

import psycopg

from shardwright.move import steward
from shardwright.move.actions import OrderMove
from shardwright.move.errors import MoveError, Unmovable
from shardwright.move.mover import carry_out_move
from shardwright.move.policy import Policy
from shardwright.move.schedule import schedule
from shardwright.placement import shard_names
from tests.support.wait import until


def order(fleet, buckets, target, **options):
    """Orders one move, whatever the plan. Gives its id and the two connection strings."""
    owners = [fleet.survey().map.owners[bucket] for bucket in buckets]
    source = owners[0].shard
    with fleet.admin(source) as conn:
        move = steward.order(
            conn, OrderMove(source, target, {row.id: row.epoch for row in owners}, **options)
        )
    return move, fleet.conninfo(source), fleet.conninfo(target)


def mover(fleet, buckets, target):
    """A mover that does one step for each `next`."""
    return carry_out_move(*order(fleet, buckets, target))


def run_until(steps, wanted):
    for step in steps:
        if step == wanted:
            return
        assert step != "failed", "an attempt failed: see the log"
    raise AssertionError(f"the move ended without {wanted}")


def finish(steps):
    """Runs a mover to its end. No attempt may fail."""
    run_until(steps, "done")
    assert list(steps) == []


def move(fleet, buckets, target):
    finish(mover(fleet, buckets, target))


def journal(fleet, reason):
    query = "SELECT at, message FROM shardwright.journal WHERE reason = %s"
    return [
        message
        for _, message in sorted(
            row for name in fleet.primaries for row in fleet.query(name, query, [reason])
        )
    ]


def moves(fleet, state="open"):
    return [
        m for ledger in fleet.survey().ledgers.values() for m in ledger.moves.values() if m.state == state
    ]


def wait_for_blocker(fleet, text):
    until(
        lambda: any(text in (m.blocker or "") for m in moves(fleet)), f"a move to say {text!r}", interval=0.1
    )


def close_way_back(fleet):
    """Lets every rollback window end, and leaves the buckets where they are."""
    for link, ends in links(fleet).items():
        steward.carry_out(
            steward.CloseLink(link, [ends[0].shard, ends[0].peer], "the test is over"), fleet.conninfos
        )


def links(fleet):
    found = {}
    for ledger in fleet.survey().ledgers.values():
        for end in ledger.links.values():
            found.setdefault(end.id, []).append(end)
    return found


def assert_tidy(fleet):
    """Each bucket has one owner and one copy, and nothing of any move is left."""
    shard_map = fleet.survey().map
    assert shard_map.complete and not shard_map.contested and not shard_map.handovers
    leftovers = """SELECT slot_name::text FROM pg_replication_slots UNION ALL SELECT subname FROM pg_subscription
        UNION ALL SELECT pubname FROM pg_publication UNION ALL SELECT roname FROM pg_replication_origin
        UNION ALL SELECT id FROM shardwright.links UNION ALL SELECT id FROM shardwright.moves WHERE state = 'open'
        UNION ALL SELECT relname FROM pg_class WHERE relname ~ '_(out|back)$'"""
    for name in fleet.primaries:
        assert fleet.query(name, leftovers) == []
        schemas = fleet.query(
            name, "SELECT substr(nspname, 8)::int FROM pg_namespace WHERE nspname ~ '^bucket_'"
        )
        assert {bucket for (bucket,) in schemas} == {
            b for b, shard in shard_map.layout.items() if shard == name
        }


class Operator:
    def __init__(self, fleet, runs_movers=True):
        self.fleet = fleet
        self.runs_movers = runs_movers
        self.movers = {}
        self.steps = []

    def decide(self, shards, **policy):
        return schedule(self.fleet.survey(), Policy(shard_names(shards), **policy))

    def reconcile(self, shards, **policy):
        """One pass. Gives its schedule if there was nothing to do or wait for."""
        idle = not moves(self.fleet)
        decided = self.reconcile_once(shards, **policy)
        return decided if idle and decided.plan and not (decided.plan.transfers or decided.actions) else None

    def reconcile_once(self, shards, **policy):
        survey = self.fleet.survey()
        decided = schedule(survey, Policy(shard_names(shards), **policy))
        for action in decided.actions:
            try:
                steward.carry_out(action, self.fleet.conninfos)
            except Unmovable:
                raise
            except (MoveError, psycopg.Error) as error:
                print(f"{action}: {error}")
        ordered = [
            m for ledger in survey.ledgers.values() for m in ledger.moves.values() if m.state == "open"
        ]
        for open_move in ordered:
            if self.runs_movers and open_move.id not in self.movers:
                self._start(open_move)
        return decided

    def _start(self, open_move):
        conninfos = self.fleet.conninfo(open_move.source), self.fleet.conninfo(open_move.target)
        steps = carry_out_move(open_move.id, *conninfos)
        self.movers[open_move.id] = threading.Thread(target=self.steps.extend, args=[steps], daemon=True)
        self.movers[open_move.id].start()

    def reshard(self, shards, **policy):
        self.fleet.grow(shards)
        decided = until(
            lambda: self.reconcile(shards, **policy), f"{shards} shards", timeout=180, interval=0.2
        )
        for thread in self.movers.values():
            thread.join(30)
            assert not thread.is_alive()
        return decided

    def settle(self, shards):
        """Reshards, and lets the way back close."""
        return self.reshard(shards, rollback_window=timedelta(0))
