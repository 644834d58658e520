"""Whole changes of the shard count, under traffic."""

from datetime import timedelta

import psycopg
import pytest

from shardwright.ledger.errors import STALE
from shardwright.move import steward
from shardwright.move.actions import OrderMove
from shardwright.placement import first_layout, plan, shard_names
from tests.support.resharding import Operator, assert_tidy, close_way_back, journal, links, move, moves, order
from tests.support.traffic import SCHEMA, Traffic
from tests.support.wait import until


@pytest.fixture
def shop(make_fleet):
    def make(shards, buckets, **options):
        fleet = make_fleet(shards, buckets=0, **options)
        fleet.found(first_layout(buckets, shard_names(shards)))
        fleet.in_buckets(SCHEMA)
        return fleet

    return make


def traffic_on(fleet):
    keys = [fleet.keys_in(bucket)[0] for bucket in fleet.layout]
    return Traffic(fleet.uri, keys, stale_workers=1, gateless_workers=1)


def test_two_to_four_to_five_to_three_loses_nothing(shop):
    fleet = shop(2, 20)
    operator = Operator(fleet)
    with traffic_on(fleet) as traffic:
        for shards in (4, 5, 3):
            traffic.wait_for_progress()
            expected = plan(fleet.layout, shard_names(shards))
            flips = len(journal(fleet, "BucketMoved"))
            decided = operator.reshard(shards)
            assert fleet.layout == expected.after
            assert len(journal(fleet, "BucketMoved")) - flips == sum(
                len(t.buckets) for t in expected.transfers
            )
        assert decided.removable == []  # they still hold the way back
        assert operator.settle(3).removable == ["main-3", "main-4"]
        traffic.wait_for_progress()
    traffic.check(id_blocks=False)
    assert "failed" not in operator.steps
    assert_tidy(fleet)


@pytest.mark.parametrize(("before", "after"), [(2, 3), (3, 2)])
def test_putting_the_count_back_copies_nothing_and_keeps_later_writes(shop, before, after):
    fleet = shop(before, 6, standbys=True)
    layout, operator = fleet.layout, Operator(fleet)
    with traffic_on(fleet) as traffic:
        traffic.wait_for_progress()
        way_back = operator.reshard(after).way_back
        assert (way_back.open, way_back.buckets) == (True, 2)
        traffic.wait_for_progress(5)
        operator.steps.clear()
        operator.reshard(before)
        traffic.wait_for_progress()
    traffic.check(id_blocks=False)
    assert fleet.layout == layout
    assert operator.steps.count("activated") == 2
    assert "rows-copied" not in operator.steps
    assert all("already in place" in message for message in journal(fleet, "BucketMoved")[2:])
    assert operator.settle(before).way_back is None
    assert_tidy(fleet)


@pytest.mark.parametrize("edited_to", [2, 4])
def test_an_edit_in_mid_move_replans(shop, edited_to):
    fleet = shop(2, 12)
    fleet.grow(4)
    operator = Operator(fleet)
    with traffic_on(fleet) as traffic:
        traffic.wait_for_progress()

        def copying():
            operator.reconcile(3, max_bytes_per_second=2)
            return [m.phase for m in moves(fleet, "open")] == ["Copying"] * 2

        until(copying, interval=0.2)
        operator.settle(edited_to)
        traffic.wait_for_progress()
    traffic.check(id_blocks=False)
    assert moves(fleet, "cancelled")
    assert fleet.layout == dict(enumerate(first_layout(12, shard_names(edited_to))))
    assert_tidy(fleet)


def test_moves_queue_within_the_slot_limit_and_standbys_keep_theirs(shop):
    fleet = shop(1, 4, settings={"max_replication_slots": 6})
    fleet.grow(4)
    operator = Operator(fleet)
    until(
        lambda: operator.reconcile(4, max_concurrent_moves=32) or len(moves(fleet, "done")) == 2, interval=0.2
    )
    assert operator.decide(4, max_concurrent_moves=32).queued == 1
    assert (len(links(fleet)), moves(fleet, "open")) == (2, [])
    operator.settle(4)
    assert "failed" not in operator.steps
    assert_tidy(fleet)


def test_nothing_is_planned_while_a_shard_cannot_be_read(shop):
    fleet = shop(2, 4)
    fleet.grow(3)
    fleet.primaries["main-1"].stop()
    decided = Operator(fleet).decide(1, rollback_window=timedelta(0))
    assert (decided.plan, decided.actions, decided.removable) == (None, [], [])


def test_a_bucket_can_return_to_a_shard_that_it_left_for_good(shop):
    fleet = shop(2, 2)
    with traffic_on(fleet) as traffic:
        for target in ("main-1", "main-0", "main-1"):
            traffic.wait_for_progress()
            move(fleet, [0], target)
            close_way_back(fleet)
    traffic.check(id_blocks=False)
    assert_tidy(fleet)


def test_an_order_that_makes_no_sense_is_refused(shop):
    fleet = shop(2, 2)
    order(fleet, [1], "main-0")
    for wrong in (
        OrderMove("main-0", "main-0", {0: 1}),  # to itself
        OrderMove("main-0", "main-1", {0: 2}),  # at another epoch
        OrderMove("main-0", "main-1", {1: 1}),  # not its bucket
        OrderMove("main-1", "main-0", {1: 1}),  # already ordered
    ):
        with fleet.admin(wrong.source) as conn, pytest.raises(psycopg.Error) as refusal:
            steward.order(conn, wrong)
        assert refusal.value.sqlstate == STALE
