"""A move waits, slows down or gives up before it harms the shards."""

from datetime import timedelta

import psycopg
import pytest

from shardwright.move import steward
from shardwright.move.actions import SteerMove
from shardwright.move.errors import Unmovable
from shardwright.move.health import retention_fault
from shardwright.move.mover import carry_out_move
from tests.support.resharding import (
    Operator,
    assert_tidy,
    finish,
    journal,
    links,
    move,
    mover,
    moves,
    order,
    run_until,
    wait_for_blocker,
)
from tests.support.wait import Background, until

TABLE = "CREATE TABLE t (id bigserial PRIMARY KEY, body text)"
FILL = "INSERT INTO t (body) SELECT repeat('x', 1000) FROM generate_series(1, {})"


@pytest.fixture
def two_buckets(make_fleet):
    """Both on main-0. The plan for two shards moves bucket 1."""

    def make(**options):
        fleet = make_fleet(buckets=2, owners=1, **options)
        fleet.in_buckets(f"{TABLE}; {FILL.format(10)}")
        return fleet

    return make


def rows(fleet, bucket=1):
    return fleet.query(fleet.layout[bucket], f"SELECT count(*) FROM bucket_000{bucket}.t")[0][0]


def switch_subscription(fleet, shard, state):
    [(name,)] = fleet.query(shard, "SELECT subname FROM pg_subscription")
    fleet.query(shard, f"ALTER SUBSCRIPTION {name} {state}")
    running = "SELECT pid IS NOT NULL FROM pg_stat_subscription"
    until(lambda: fleet.query(shard, running) == [(state == "ENABLE",)])


@pytest.mark.parametrize(
    ("subscriber", "reason"), [("main-1", "the stream from main-0"), ("main-0", "the way back from main-1")]
)
def test_no_bucket_is_shut_while_either_stream_is_stalled(two_buckets, subscriber, reason):
    fleet = two_buckets()
    steps = mover(fleet, [1], "main-1")
    run_until(steps, "verified")
    switch_subscription(fleet, subscriber, "DISABLE")
    taken = []
    moving = Background(lambda: taken.extend(steps))
    wait_for_blocker(fleet, reason)
    fleet.in_buckets(FILL.format(1), [1], user="app")
    assert taken == []
    switch_subscription(fleet, subscriber, "ENABLE")
    assert moving.outcome() is None
    assert (fleet.layout[1], rows(fleet)) == ("main-1", 11)


def test_a_stream_that_stalls_during_the_flip_reopens_the_source(two_buckets):
    fleet = two_buckets()
    steps = mover(fleet, [1], "main-1")
    with fleet.admin("main-1") as staller, staller.transaction():
        run_until(steps, "vacuum-locked")
        staller.execute("LOCK bucket_0001.t IN SHARE MODE")
        fleet.in_buckets(FILL.format(1), [1], user="app")
        run_until(steps, "source-shut")
        moving = Background(lambda: list(steps))
        fleet.in_buckets(FILL.format(1), [1], user="app")
        assert fleet.layout[1] == "main-0"
    assert moving.outcome() is None
    assert (fleet.layout[1], rows(fleet)) == ("main-1", 12)


def test_a_jammed_stream_is_replaced_by_a_new_copy(two_buckets):
    fleet = two_buckets()
    steps = mover(fleet, [1], "main-1")
    run_until(steps, "streaming")
    fleet.query("main-1", "INSERT INTO bucket_0001.t VALUES (11, 'in the way')")
    fleet.in_buckets(FILL.format(1), [1], user="app")
    assert list(steps).count("rows-copied") == 1
    assert "keeps failing" in journal(fleet, "CopyRestarted")[0]
    assert rows(fleet) == 11


def test_an_old_transaction_in_another_bucket_is_named_and_leaves_no_slot(two_buckets):
    fleet = two_buckets()
    with fleet.connect("main-0", autocommit=False) as old:
        old.execute("INSERT INTO bucket_0000.t (body) VALUES ('open')")
        moving = Background(lambda: move(fleet, [1], "main-1"))
        [event] = until(lambda: journal(fleet, "MoveBlocked"), interval=0.1)
        assert f"replication slot waits for pid {old.info.backend_pid} (app), open for " in event
        until(
            lambda: not fleet.query("main-0", "SELECT 1 FROM pg_replication_slots"), "the slot to be given up"
        )
    assert moving.outcome() is None
    assert fleet.layout[1] == "main-1"


def test_a_manual_vacuum_is_named_and_waited_for(two_buckets):
    fleet = two_buckets()
    steps = mover(fleet, [1], "main-1")
    run_until(steps, "streaming")
    with fleet.admin("main-0") as vacuum, vacuum.transaction():
        vacuum.execute("LOCK bucket_0001.t IN SHARE UPDATE EXCLUSIVE MODE")
        moving = Background(lambda: finish(steps))
        wait_for_blocker(fleet, f"Bucket 1 on main-0 waits for pid {vacuum.info.backend_pid}")
        fleet.in_buckets("SET LOCAL lock_timeout = 1; " + FILL.format(1), [1], user="app")
    assert moving.outcome() is None


def retained(fleet, shard):
    return fleet.query(shard, "SELECT slot_name FROM pg_replication_slots")


def write_until_shed(fleet, shard, bucket, operator):
    def shed():
        fleet.query(shard, f"INSERT INTO bucket_000{bucket}.t (body) VALUES (''); SELECT pg_switch_wal()")
        operator.reconcile(2)
        return not retained(fleet, shard)

    until(shed, "the slot to be dropped")


def test_a_stalled_move_is_given_up_before_it_fills_the_source_with_wal(two_buckets):
    fleet = two_buckets(settings={"max_slot_wal_keep_size": "64MB"})
    steps = mover(fleet, [1], "main-1")
    run_until(steps, "streaming")
    steps.close()  # the mover dies, and the target goes away
    fleet.primaries["main-1"].stop()
    write_until_shed(fleet, "main-0", 0, Operator(fleet, runs_movers=False))
    fleet.primaries["main-1"].start()
    assert "main-0 kept" in journal(fleet, "CopyRestarted")[0]
    Operator(fleet).settle(2)
    assert (fleet.layout[1], rows(fleet)) == ("main-1", 10)
    assert_tidy(fleet)


def test_a_mover_gives_up_its_own_copy_at_the_wal_limit(two_buckets):
    fleet = two_buckets(settings={"max_slot_wal_keep_size": "64MB"})
    placed = order(fleet, [1], "main-1", max_bytes_per_second=1)
    steps = carry_out_move(*placed)
    copying = Background(lambda: run_until(steps, "rows-copied"))
    until(lambda: moves(fleet)[0].phase == "Copying")
    for _ in range(5):
        fleet.query("main-0", "INSERT INTO bucket_0000.t (body) VALUES (''); SELECT pg_switch_wal()")
    assert copying.outcome()
    assert "WAL" in journal(fleet, "CopyRestarted")[0]
    steward.carry_out(SteerMove("main-0", placed[0], False, None), fleet.conninfos)
    finish(steps)
    assert rows(fleet) == 10


def test_a_way_back_that_stalls_is_reported_and_then_given_up(two_buckets):
    fleet = two_buckets(settings={"max_slot_wal_keep_size": "64MB"})
    operator = Operator(fleet)
    way_back = operator.reshard(2, rollback_window=timedelta(hours=1)).way_back
    left = way_back.until - fleet.query("main-0", "SELECT now()")[0][0]
    assert way_back.open and timedelta(minutes=50) < left < timedelta(hours=1)
    switch_subscription(fleet, "main-0", "DISABLE")
    until(lambda: not operator.decide(2).way_back.open)
    write_until_shed(fleet, "main-1", 1, operator)
    assert "main-1 kept" in journal(fleet, "WayBackLost")[0]
    assert operator.reshard(2).way_back is None
    assert_tidy(fleet)


def test_a_target_without_room_is_refused_up_front(two_buckets):
    fleet = two_buckets()
    fleet.in_buckets(FILL.format(30_000), [1])
    fleet.capacity["main-1"] = 100_000_000
    fleet.publish_addresses()
    with pytest.raises(Unmovable, match=r"main-1 has no room: the buckets need \d+ MB"):
        Operator(fleet).reconcile(2)
    assert_tidy(fleet)


def test_the_copy_keeps_to_its_rate_and_stands_still_while_paused(two_buckets):
    fleet = two_buckets()
    fleet.in_buckets(FILL.format(20_000), [1])
    operator = Operator(fleet)

    def copied(**policy):
        operator.reconcile(2, **policy)
        return moves(fleet)[0].bytes_copied

    until(lambda: copied(max_bytes_per_second=300_000))
    [seen] = moves(fleet)
    elapsed = fleet.query("main-0", "SELECT now()")[0][0] - seen.created_at
    assert seen.bytes_copied <= 300_000 * elapsed.total_seconds()

    copied(max_bytes_per_second=300_000, paused=True)
    until(lambda: moves(fleet)[0].phase == "Paused")
    copied(paused=True)  # no limit now, so only the pause holds it back
    idle = """SELECT 1 FROM pg_stat_activity WHERE query LIKE 'COPY%' AND wait_event = 'ClientRead'
        AND query_start < now() - interval '3s'"""
    until(lambda: fleet.query("main-1", idle))
    assert moves(fleet)[0].bytes_copied < seen.bytes_total / 2
    operator.reshard(2)
    assert operator.steps.count("slot-created") == 1
    assert rows(fleet) == 20_010


def test_a_pause_holds_a_flip_even_if_the_mover_has_not_heard_of_it(two_buckets):
    fleet = two_buckets()
    placed = order(fleet, [1], "main-1")
    steps = carry_out_move(*placed)
    run_until(steps, "ready")
    steward.carry_out(SteerMove("main-0", placed[0], True, None), fleet.conninfos)
    assert next(steps) == "failed"
    assert fleet.layout[1] == "main-0"
    steward.carry_out(SteerMove("main-0", placed[0], False, None), fleet.conninfos)
    assert "rows-copied" not in list(steps)
    assert fleet.layout[1] == "main-1"


def test_a_slot_that_belongs_to_no_link_is_removed_and_others_are_left(two_buckets):
    fleet = two_buckets()
    for name in ("shardwright_0123456789ab_out", "someone_elses"):
        fleet.query("main-0", "SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", [name])
    Operator(fleet).reshard(1)
    assert (retained(fleet, "main-0"), links(fleet)) == ([("someone_elses",)], {})


def test_a_copy_gives_way_to_a_statement_that_needs_its_table_alone(two_buckets):
    fleet = two_buckets()
    fleet.in_buckets(FILL.format(30_000), [1])
    placed = order(fleet, [1], "main-1", max_bytes_per_second=1)
    moving = Background(lambda: list(carry_out_move(*placed)))
    until(lambda: moves(fleet)[0].phase == "Copying")
    with pytest.raises(psycopg.errors.ObjectInUse):
        fleet.in_buckets("SET LOCAL lock_timeout = 1; ALTER TABLE t ADD extra int", [1])
    fleet.in_buckets("TRUNCATE t", [1])
    steward.carry_out(SteerMove("main-0", placed[0], False, None), fleet.conninfos)
    assert moving.outcome() is None
    assert "gave way to pid" in journal(fleet, "CopyRestarted")[0]
    assert (fleet.layout[1], rows(fleet)) == ("main-1", 0)


def test_a_move_starts_although_long_transactions_always_overlap(two_buckets):
    fleet = two_buckets()

    def write_slowly():
        while fleet.layout.get(1) != "main-1":
            fleet.in_buckets(f"{FILL.format(1)}; SELECT pg_sleep(3)", [0])

    writers = [Background(write_slowly)]
    until(lambda: fleet.query("main-0", "SELECT 1 FROM pg_stat_activity WHERE now() - xact_start > '1.5s'"))
    writers.append(Background(write_slowly))
    move(fleet, [1], "main-1")
    assert [writer.outcome() for writer in writers] == [None, None]


def test_a_copy_leaves_another_moves_way_back_on_its_target_open(make_fleet):
    fleet = make_fleet(buckets=2, owners=1, settings={"max_slot_wal_keep_size": "128MB"})
    fleet.in_buckets(TABLE)
    fleet.in_buckets(FILL.format(130_000), [1])
    move(fleet, [0], "main-1")
    steps = mover(fleet, [1], "main-1")
    run_until(steps, "indexed")
    assert [retention_fault(end) for ends in links(fleet).values() for end in ends] == [None] * 4
    finish(steps)


def test_a_bucket_that_cannot_be_copied_is_singled_out_and_makes_way_for_a_migration(make_fleet):
    fleet = make_fleet(buckets=4, owners=1)
    fleet.in_buckets("CREATE TABLE t (id int PRIMARY KEY CHECK (current_user = 'app_owner'))")
    operator = Operator(fleet)
    sound, poisoned = operator.decide(2).plan.transfers[0].buckets
    fleet.in_buckets("INSERT INTO t VALUES (1)", [poisoned])

    def singled_out():
        operator.reconcile(2)
        failing = [move.buckets for move in moves(fleet) if move.failed_copies >= 3]
        return failing == [[poisoned]] and fleet.layout.get(sound) == "main-1"

    until(singled_out, interval=0.2)
    until(lambda: not operator.reconcile_once(2, hold_copies=True, rollback_window=timedelta(0)).actions)
    assert_tidy(fleet)
    fleet.in_buckets("ALTER TABLE t DROP CONSTRAINT t_check")


def test_pausing_lets_a_waiting_migration_go_first(two_buckets):
    fleet = two_buckets()
    steps = mover(fleet, [1], "main-1")
    run_until(steps, "verified")
    operator = Operator(fleet, runs_movers=False)
    assert operator.decide(2, hold_copies=True).actions == []
    until(lambda: not operator.reconcile_once(2, hold_copies=True, paused=True).actions)
    assert "a migration goes first" in journal(fleet, "MoveCancelled")[0]
    assert_tidy(fleet)
    assert "retired" not in list(steps)
