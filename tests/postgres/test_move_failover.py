"""Ownership and rows survive a failover at the worst moments, and stale actors change nothing."""

import signal

import psycopg
import pytest

from shardwright import Cluster
from shardwright.keys import Handover
from shardwright.move import steward
from shardwright.move.actions import CloseLink
from shardwright.move.errors import MoveError
from shardwright.move.mover import carry_out_move
from tests.support.resharding import (
    Operator,
    assert_tidy,
    close_way_back,
    finish,
    journal,
    links,
    move,
    mover,
    order,
    run_until,
    wait_for_blocker,
)
from tests.support.wait import Background, until

ADD = "INSERT INTO t SELECT FROM generate_series(1, 100)"
HANDOVER = Handover(1, 2, "main-0", "main-1")


@pytest.fixture
def fleet(make_fleet):
    fleet = make_fleet(buckets=2, owners=1, standbys=True)
    fleet.in_buckets(f"CREATE TABLE t (id bigserial PRIMARY KEY); {ADD}")
    return fleet


def rows(fleet):
    with Cluster(fleet.uri) as cluster, cluster.transaction(bucket=1) as conn:
        return conn.execute("SELECT count(*) FROM t").fetchone()[0]


def state(fleet, shard):
    return fleet.query(shard, "SELECT state FROM shardwright.buckets WHERE id = 1")[0][0]


@pytest.mark.parametrize("failing", ["main-0", "main-1"])
def test_a_slot_of_the_same_name_is_no_proof_after_a_failover(fleet, failing):
    steps = mover(fleet, [1], "main-1")
    run_until(steps, "streaming")
    [(stream,)] = fleet.query("main-1", "SELECT subname FROM pg_subscription")
    [(slot,)] = fleet.query(failing, "SELECT slot_name FROM pg_replication_slots")
    fleet.query("main-1", f"ALTER SUBSCRIPTION {stream} DISABLE")
    fleet.in_buckets(ADD, [1])
    fleet.fail_over(failing)
    fleet.query(failing, "SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", [slot])
    fleet.query("main-1", f"ALTER SUBSCRIPTION {stream} ENABLE")
    assert "rows-copied" in list(steps)
    assert f"{failing} has failed over" in journal(fleet, "CopyRestarted")[0]
    assert (fleet.layout[1], rows(fleet)) == ("main-1", 200)


def test_rows_that_the_stream_carried_ahead_of_the_standby_do_not_come_back(fleet):
    steps = mover(fleet, [1], "main-1")
    run_until(steps, "streaming")
    fleet.primaries["main-0"].starve_standby()
    fleet.in_buckets(f"SET LOCAL synchronous_commit = local; {ADD}", [1])
    until(lambda: fleet.query("main-1", "SELECT count(*) FROM bucket_0001.t") == [(200,)])
    fleet.fail_over("main-0")
    assert list(steps)[-1] == "done"
    assert (fleet.layout[1], rows(fleet)) == ("main-1", 100)


@pytest.mark.parametrize("failing", ["main-0", "main-1"])
def test_a_failover_ends_the_way_back_and_going_back_copies(fleet, failing):
    operator = Operator(fleet)
    operator.reshard(2)
    fleet.in_buckets(ADD, [1])
    fleet.fail_over(failing)
    operator.steps.clear()
    operator.settle(1)
    assert f"{failing} has failed over" in journal(fleet, "WayBackLost")[0]
    assert "rows-copied" in operator.steps
    assert rows(fleet) == 200
    assert_tidy(fleet)


@pytest.mark.parametrize("alone", ["main-0", "main-1"])
def test_no_flip_while_either_side_lacks_its_standby(fleet, alone):
    fleet.lose_standby(alone)
    moving = Background(lambda: move(fleet, [1], "main-1"))
    wait_for_blocker(fleet, f"synchronous standby of {alone}")
    assert state(fleet, "main-1") == "incoming"
    fleet.add_standby(alone)
    assert moving.outcome() is None
    for shard in fleet.primaries:
        fleet.fail_over(shard)
    assert (state(fleet, "main-0"), rows(fleet)) == ("retired", 100)


def test_a_ready_row_that_the_standby_lacks_does_not_retire_the_source(fleet):
    steps = mover(fleet, [1], "main-1")
    run_until(steps, "drained")
    fleet.primaries["main-1"].starve_standby()
    moving = Background(lambda: list(steps))
    wait_for_blocker(fleet, "synchronous standby of main-1")
    assert state(fleet, "main-0") == "active"
    fleet.fail_over("main-1")
    assert moving.outcome() is None
    assert (fleet.layout[1], rows(fleet)) == ("main-1", 100)


def retire_behind_the_standbys_back(fleet):
    steps = mover(fleet, [1], "main-1")
    run_until(steps, "ready")
    fleet.primaries["main-0"].starve_standby()
    assert (next(steps), state(fleet, "main-0")) == ("failed", "retired")
    return steps


def test_a_retirement_that_the_standby_lacks_activates_nothing(fleet):
    steps = retire_behind_the_standbys_back(fleet)
    fleet.primaries["main-0"].set("synchronous_standby_names", "")  # which releases synchronous commits
    for action in (HANDOVER, CloseLink(*links(fleet), ["main-0", "main-1"], "a test")):
        with pytest.raises(MoveError, match="synchronous standby of main-0"):
            steward.carry_out(action, fleet.conninfos, is_alone=lambda *_: False)
    fleet.fail_over("main-0")
    assert (state(fleet, "main-0"), state(fleet, "main-1")) == ("active", "ready")
    fleet.in_buckets(ADD, [1])
    assert list(steps)[-1] == "done"
    assert (fleet.layout[1], rows(fleet)) == ("main-1", 200)


def test_a_source_that_patroni_has_left_alone_can_still_hand_over(fleet):
    retire_behind_the_standbys_back(fleet)
    steward.carry_out(HANDOVER, fleet.conninfos, is_alone=lambda *leader: leader == ("main-0", "127.0.0.1"))
    assert state(fleet, "main-1") == "active"


def test_a_standby_that_has_just_been_promoted_does_not_vouch_for_its_old_primary(fleet):
    retire_behind_the_standbys_back(fleet)

    def alone_after_a_failover(shard, _address):
        fleet.fail_over(shard, new_standby=False)
        return True

    with pytest.raises(psycopg.OperationalError):
        steward.carry_out(HANDOVER, fleet.conninfos, alone_after_a_failover)
    assert (state(fleet, "main-0"), state(fleet, "main-1")) == ("active", "ready")


def test_a_stuck_subscriber_does_not_keep_the_source_from_shutting_down(fleet):
    steps = mover(fleet, [1], "main-1")
    run_until(steps, "verified")
    with fleet.admin("main-1") as staller, staller.transaction():
        staller.execute("LOCK bucket_0001.t")
        fleet.in_buckets(ADD, [1])
        fleet.primaries["main-0"].stop(signal.SIGINT)
    fleet.fail_over("main-0")
    assert list(steps)[-1] == "done"
    assert (fleet.layout[1], rows(fleet)) == ("main-1", 200)


def test_a_mover_that_wakes_after_the_bucket_went_and_came_back_does_nothing(fleet):
    placed = order(fleet, [1], "main-1")
    finish(carry_out_move(*placed))
    move(fleet, [1], "main-0")
    # Even were its order still open, the epoch would void it.
    fleet.query("main-0", "UPDATE shardwright.moves SET state = 'open' WHERE id = %s", [placed[0]])
    assert list(carry_out_move(*placed)) == ["taken-over", "done"]
    assert fleet.survey().map.owners[1].epoch == 3
    assert fleet.layout[1] == "main-0"


def test_an_old_decision_to_clean_up_spares_a_newer_copy(fleet):
    move(fleet, [1], "main-1")
    old = CloseLink(*links(fleet), ["main-0", "main-1"], "a test")
    steward.carry_out(old, fleet.conninfos)
    steps = mover(fleet, [1], "main-0")
    run_until(steps, "verified")
    steward.carry_out(old, fleet.conninfos)
    finish(steps)
    assert rows(fleet) == 100


def test_closing_a_link_in_mid_flip_leaves_the_source_the_owner(fleet):
    steps = mover(fleet, [1], "main-1")
    run_until(steps, "ready")
    closing = Background(lambda: close_way_back(fleet))
    until(lambda: all(end.state == "closing" for ends in links(fleet).values() for end in ends))
    assert next(steps) == "failed"
    assert closing.outcome() is None
    assert (fleet.layout[1], rows(fleet)) == ("main-0", 100)


def test_the_last_copy_is_kept_when_the_new_owner_has_lost_its_volumes(fleet):
    move(fleet, [1], "main-1")
    fleet.standbys.pop("main-1").stop()
    fleet.primaries.pop("main-1").stop()
    fleet.grow(2)
    with pytest.raises(MoveError, match="main-0 keeps its copy of bucket 1"):
        close_way_back(fleet)
    assert fleet.query("main-0", "SELECT count(*) FROM bucket_0001.t") == [(100,)]
