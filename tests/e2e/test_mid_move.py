"""Faults in the middle of a move, on a cluster with standbys and under writers.

Each test moves half the buckets between main-0 and main-1, in whichever direction is next.
"""

import os
import re
import time
from dataclasses import dataclass

import psycopg
import pytest

from shardwright import Cluster
from shardwright.keys import schema_name
from tests.support import faults
from tests.support.kube import Shop, is_ready, name_of, uid_of, until
from tests.support.traffic import SCHEMA, Traffic

OUTAGE_SECONDS = 300 if os.environ.get("SHARDWRIGHT_SOAK") == "1" else 60
SLOTS = "SELECT slot_name FROM pg_replication_slots WHERE slot_type = 'logical'"
# At this rate, the ballast takes minutes to copy.
CRAWL = {"maxBytesPerSecond": "1Ki"}
BALLAST = "INSERT INTO counters SELECT %s, gen_random_uuid(), 0 FROM generate_series(1, 5000)"

pytestmark = pytest.mark.timeout(1200)


@pytest.fixture(scope="module")
def shop(namespace):
    shop = Shop(namespace).create(4, 2, instances=2, migrations={"1.sql": SCHEMA})
    shop.wait_for("Ready")
    with Cluster(shop.uri) as cluster:
        for key in shop.one_key_per_bucket().values():
            with cluster.transaction(key=key) as conn:
                conn.execute(BALLAST, [key])
    return shop


@dataclass
class Reshard:
    shards: int
    source: str
    target: str
    traffic: Traffic


@pytest.fixture
def reshard(shop):
    shards = shop.resource["spec"]["placement"]["shards"]
    shop.settle(shards)
    direction = (2, "main-0", "main-1") if shards == 1 else (1, "main-1", "main-0")
    with Traffic(shop.uri, shop.one_key_per_bucket().values(), workers=2, pause=0.05) as traffic:
        traffic.wait_for_progress()
        yield Reshard(*direction, traffic)


def copying(shop):
    """The open move, once it is copying."""
    [move] = until(lambda: [m for m in shop.moves() if m["status"]["phase"] == "Copying"], "a copy")
    return move


def running_mover(shop, other_than=None):
    def find():
        movers = shop.pods("app.kubernetes.io/component=mover")
        return next((pod for pod in movers if is_ready(pod) and uid_of(pod) != other_than), None)

    return until(find, "a running mover")


def finish(shop, reshard, faults=False):
    shop.settle(reshard.shards)
    reshard.traffic.wait_for_progress()
    reshard.traffic.check(faults=faults)
    assert list(shop.counts.values()) == [4 // reshard.shards] * reshard.shards
    until(lambda: not shop.leftovers(), "the clean-up")


def test_killing_either_primary_or_disturbing_patroni_only_delays_a_move(shop, reshard):
    shop.edit(reshard.shards, resharding=CRAWL)
    copying(shop)
    slots = shop.query(reshard.source, SLOTS)
    faults.patronictl(shop, reshard.source, "pause", "--wait")
    shop.wait_for("Reconciling", saying="Patroni is paused")
    faults.patronictl(shop, reshard.source, "resume", "--wait")
    assert shop.query(reshard.source, SLOTS) == slots != []

    def copies_anew():
        nonlocal slots
        earlier = slots
        slots = until(lambda: set(shop.try_query(reshard.source, SLOTS) or ()) - set(earlier), "a new copy")
        reshard.traffic.wait_for_progress()

    faults.patronictl(shop, reshard.source, "restart", f"shop-{reshard.source}", "--role=primary", "--force")
    copies_anew()
    for shard in (reshard.source, reshard.target):
        faults.kill_primary(shop, shard)
        copies_anew()
    finish(shop, reshard, faults=True)
    assert shop.wait_for_event("CopyRestarted")


def test_deleting_the_operator_the_mover_or_the_job_only_delays_a_move(shop, reshard, operator):
    shop.edit(reshard.shards, resharding=CRAWL)
    move, before = copying(shop), shop.map.layout
    servers = set(map(uid_of, shop.pods()))

    operator.namespace.delete("Pod", name_of(operator.leader()))
    mover = running_mover(shop)
    shop.namespace.delete("Pod", name_of(mover), gracePeriodSeconds=0)
    mover = running_mover(shop, other_than=uid_of(mover))
    shop.namespace.delete("Job", name_of(move))
    running_mover(shop, other_than=uid_of(mover))
    assert shop.map.layout == before
    assert set(map(uid_of, shop.pods())) == servers

    finish(shop, reshard)
    assert shop.namespace.get("ShardMove", name_of(move))["status"]["phase"] == "Completed"


def test_a_move_and_the_traffic_go_on_while_the_api_is_unreachable(shop, reshard, operator):
    shop.edit(reshard.shards, resharding=CRAWL)
    copying(shop)
    shop.wait_for_standby(reshard.source)
    shop.wait_for_standby(reshard.target)
    pods = [*shop.pods(), *operator.pods()]
    started = shop.query("main-0", "SELECT pg_postmaster_start_time()")

    def serve_for(seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            reshard.traffic.wait_for_progress()

    with faults.api_unreachable(pods):
        serve_for(OUTAGE_SECONDS / 2)  # longer than Patroni's lease, and the operator's
        # As the operator would, if it could read the spec.
        shop.query(reshard.source, "UPDATE shardwright.moves SET max_bytes_per_second = NULL")
        moved = "SELECT bool_and(state <> 'open') FROM shardwright.moves"
        until(lambda: shop.query(reshard.source, moved) == [(True,)], "the move to end")
        reshard.traffic.wait_for_progress()
    for _ in range(OUTAGE_SECONDS // 30):
        serve_for(5)
        with faults.api_unreachable(pods):
            serve_for(10)

    assert shop.query("main-0", "SELECT pg_postmaster_start_time()") == started
    finish(shop, reshard)


def test_a_blocker_is_named_and_a_blocked_stream_does_not_hold_up_a_switchover(shop, reshard, operator):
    table = f"{schema_name(3)}.writes"
    with psycopg.connect(shop.conninfo(reshard.source, "app")) as reader:
        reader.execute(f"SELECT FROM {table} LIMIT 1")
        shop.edit(reshard.shards, resharding={"rollbackWindow": "1h"})
        [event, *_] = shop.wait_for_event("MoveBlocked", f"pid {reader.info.backend_pid}")
        assert re.search(r"\d+ ?s", event["message"].partition(str(reader.info.backend_pid))[2])
        shop.wait_for("Ready", "False", saying=f"pid {reader.info.backend_pid}")

        with psycopg.connect(shop.conninfo(reshard.target)) as holder:
            holder.execute(f"LOCK {table} IN SHARE MODE")
            waiting = """SELECT FROM pg_stat_activity
                WHERE backend_type LIKE 'logical replication%worker' AND wait_event_type = 'Lock'"""
            until(lambda: shop.query(reshard.target, waiting), "the stream to be blocked")
            faults.switch_over(shop, reshard.source)
            reshard.traffic.wait_for_progress()
        reader.close()
    shop.wait_for("Ready")
    way_back = until(lambda: (found := shop.status["wayBack"])["state"] == "Open" and found, "the way back")
    assert way_back["buckets"] >= 1 and way_back["until"]

    # A primary that steps down cleanly keeps its slots.
    [(slot,)] = shop.query(reshard.target, SLOTS)
    old = faults.switch_over(shop, reshard.target)
    until(lambda: f"Dropped slot {slot} on standby {old}" in operator.log(), "the old primary's slot to go")
    address = shop.namespace.get("Pod", old)["status"]["podIP"]
    with psycopg.connect(shop.conninfo(reshard.target), hostaddr=address) as standby:
        assert standby.execute(SLOTS).fetchall() == []
    assert shop.wait_for_event("WayBackLost", f"{reshard.target} has failed over")
    finish(shop, reshard, faults=True)


def test_a_frozen_operator_that_wakes_after_its_successor_exits_and_changes_nothing(shop, reshard, operator):
    with operator.scaled(2):
        shop.edit(reshard.shards, resharding=CRAWL)
        copying(shop)
        first = operator.leader()
        with faults.frozen(first):
            finish(shop, reshard)
            assert operator.holder() != name_of(first)
            version, layout = shop.resource["metadata"]["resourceVersion"], shop.map.layout
        assert operator.wait_for_exit(first) == 1
        assert (shop.resource["metadata"]["resourceVersion"], shop.map.layout) == (version, layout)
        assert operator.holder() != name_of(first)
