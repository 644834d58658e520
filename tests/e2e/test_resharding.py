"""Changing the number of shards of a cluster with 64 buckets, under writers."""

import json
import re
import subprocess
import sys
from collections import Counter

import psycopg
import pytest
import yaml

from shardwright.keys import schema_name
from tests.support.kube import Shop, name_of, until
from tests.support.traffic import ENUM_SCHEMA, SCHEMA, Traffic

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def shop(namespace):
    shop = Shop(namespace).create(64, 2, instances=1, migrations={"1.sql": SCHEMA, "2.sql": ENUM_SCHEMA})
    shop.wait_for("Ready")
    return shop


@pytest.fixture(scope="module")
def keys(shop):
    return shop.one_key_per_bucket()


@pytest.fixture
def writers(shop, keys):
    return lambda **options: Traffic(shop.uri, keys.values(), workers=2, pause=0.05, **options)


def changes(before, after):
    return {bucket: (before[bucket], shard) for bucket, shard in after.items() if before[bucket] != shard}


def test_two_shards_become_four_and_the_old_owner_refuses_its_buckets(shop, keys, writers, operator):
    shop.settle(2)
    before, mine = shop.map.layout, {"namespace": shop.namespace.name}
    with writers(gateless_workers=1) as traffic:
        traffic.wait_for_progress()
        shop.edit(4, resharding={"rollbackWindow": "1h"})
        ready = shop.wait_for("Ready")
        assert Counter(shop.map.layout.values()) == {f"main-{n}": 16 for n in range(4)} == shop.counts
        traffic.wait_for_progress()
    traffic.check()

    moved = changes(before, shop.map.layout)
    assert len(moved) == 32
    assert "The way back for 32 buckets is open until" in ready["message"]
    assert {move["status"]["phase"] for move in shop.moves()} == {"Completed"}
    assert sorted(bucket for move in shop.moves() for bucket in move["spec"]["buckets"]) == sorted(moved)
    until(lambda: len(shop.events("BucketMoved")) == 32, "an Event for each bucket")
    until(lambda: operator.metric("shardwright_flip_pause_seconds_count", **mine) == 32, "the metrics")
    assert operator.metric("shardwright_shard_buckets", shard="main-3", **mine) == 16
    assert not shop.events("Unavailable") + shop.events("Stalled")

    bucket, (source, target) = next(iter(moved.items()))
    [event] = shop.wait_for_event("BucketMoved", f"Moved bucket {bucket} from {source} to {target}: ")
    assert re.search(r"verified, paused [\d.]+ ms", event["message"])
    table = f"{schema_name(bucket)}.counters"
    assert shop.query(target, f"SELECT FROM {table}", login="app")
    for login in ("app", "owner"):
        for statement in (f"SELECT FROM {table}", f"INSERT INTO {table} VALUES ({keys[bucket]}, 'late', 1)"):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                shop.query(source, statement, login=login)


def test_four_shards_become_five_as_planned_and_going_back_copies_nothing(shop, writers, tmp_path):
    shop.settle(4)
    before = shop.map.layout
    for file, shards in (("old.yaml", 4), ("new.yaml", 5)):
        resource = {key: shop.resource[key] for key in ("apiVersion", "kind", "spec")}
        resource["spec"]["placement"]["shards"] = shards
        (tmp_path / file).write_text(yaml.safe_dump(resource | {"metadata": {"name": shop.name}}))
    command = [sys.executable, "-m", "shardwright.cli", "plan", "-f", "new.yaml", "--from", "old.yaml"]
    [preview] = json.loads(subprocess.check_output([*command, "--output", "json"], cwd=tmp_path))["clusters"]
    foretold = {b: (move["source"], move["target"]) for move in preview["transfers"] for b in move["buckets"]}
    files = (
        "SELECT oid, relfilenode FROM pg_class WHERE relnamespace::regnamespace::text ~ '^bucket_' ORDER BY 1"
    )
    original_files = {shard: shop.query(shard, files) for shard in shop.counts}

    with writers() as traffic:
        traffic.wait_for_progress()
        shop.edit(5, resharding={"rollbackWindow": "1h"})
        shop.wait_for("Ready")
        moved = changes(before, shop.map.layout)
        assert len(moved) in (12, 13)
        assert {target for _, target in moved.values()} == {"main-4"}
        assert moved == foretold
        assert shop.status["plan"]["id"] == preview["id"]
        traffic.wait_for_progress()

        outward = set(map(name_of, shop.moves()))
        shop.edit(4)
        ready = shop.wait_for("Ready")
        traffic.wait_for_progress()
    traffic.check()

    assert shop.map.layout == before
    assert {shard: shop.query(shard, files) for shard in original_files} == original_files
    homeward = [move["status"] for move in shop.moves() if name_of(move) not in outward]
    assert sum(status["bucketsMoved"] for status in homeward) == len(moved)
    assert sum(status["bytesCopied"] for status in homeward) == 0
    assert "main-4 will be removed then" in ready["message"]
    assert shop.namespace.get("StatefulSet", "shop-main-4")


def test_kubectl_scale_takes_five_shards_to_three_and_keeps_their_volumes(shop, writers):
    shop.edit(5)
    shop.wait_for("Ready")
    shop.settle(5)
    with writers() as traffic:
        traffic.wait_for_progress()
        shop.namespace.kubectl("scale", "shardedcluster/shop", "--replicas=3")
        shop.wait_for("Ready")
        assert shop.counts == {"main-0": 22, "main-1": 21, "main-2": 21}
        until(lambda: len(shop.pods()) == 3, "the drained shards' pods to end")
        traffic.wait_for_progress()
    traffic.check()

    for kind in ("StatefulSet", "Service", "PodDisruptionBudget", "ServiceAccount", "Role", "RoleBinding"):
        assert not shop.namespace.names(kind, "shardwright.dev/shard in (main-3, main-4)")
    assert {"data-shop-main-3-0", "data-shop-main-4-0"} <= shop.namespace.names("PersistentVolumeClaim")
    assert shop.status["shardCount"] == 3
    assert shop.wait_for_event("ShardRemoved", "main-4")
    until(lambda: not shop.leftovers(), "the clean-up")


def test_moves_queue_and_pause_and_an_edit_in_mid_move_replans(shop, writers):
    shop.settle(3)
    with writers() as traffic:
        traffic.wait_for_progress()
        shop.edit(4, resharding={"maxBytesPerSecond": "1Ki", "maxConcurrentMoves": 1})
        held = until(lambda: [m for m in shop.moves() if m["status"]["phase"] == "Copying"], "a copy")
        assert held[0]["status"]["bytesTotal"] > 0
        assert shop.condition("Available")["status"] == shop.condition("Reconciling")["status"] == "True"
        shop.wait_for("Reconciling", saying="16 buckets left to move: 1 move under way, 2 queued")

        shop.edit(resharding={"paused": True})
        shop.wait_for("Ready", "False", reason="Paused")
        until(
            lambda: shop.namespace.get("ShardMove", name_of(held[0]))["status"]["phase"] == "Paused",
            "a pause",
        )

        shop.edit(2, resharding={"paused": False, "maxConcurrentMoves": 2})
        shop.wait_for_event("MoveCancelled")
        shop.edit(resharding={"maxBytesPerSecond": None})
        shop.wait_for("Ready")
        traffic.wait_for_progress()
    traffic.check()

    assert shop.counts == {"main-0": 32, "main-1": 32}
    assert shop.namespace.get("Job", name_of(held[0])) is None
    until(lambda: not shop.leftovers(), "the clean-up")
