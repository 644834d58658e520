"""A cluster with standbys, whose operator, primaries and volumes go away."""

import json

import psycopg
import pytest

from shardwright import Cluster
from tests.support.faults import kill_primary
from tests.support.kube import Shop, name_of, uid_of, until
from tests.support.traffic import SCHEMA, Traffic

pytestmark = pytest.mark.timeout(900)

SECRETS = ("admin", "app", "owner", "patroni")


@pytest.fixture(scope="module")
def shop(namespace):
    shop = Shop(namespace).create(8, 1, instances=2, migrations={"1.sql": SCHEMA})
    shop.wait_for("Ready")
    shop.settle(2)
    return shop


@pytest.fixture(scope="module")
def keys(shop):
    return shop.one_key_per_bucket()


@pytest.fixture
def writers(shop, keys):
    return lambda: Traffic(shop.uri, keys.values(), workers=2, pause=0.05)


def test_traffic_goes_on_with_no_operator(shop, writers, operator):
    shop.settle(2)
    with operator.scaled(0):
        assert not operator.holder()
        with writers() as traffic:
            traffic.wait_for_progress(writes=5)
        traffic.check()


def test_killing_a_primary_loses_nothing(shop, writers):
    shop.settle(2)
    with writers() as traffic:
        traffic.wait_for_progress()
        old = kill_primary(shop, "main-1")
        traffic.wait_for_progress()
        shop.wait_for("Ready")
    traffic.check(faults=True)
    assert shop.wait_for_event("NewPrimary", f"in place of {old}")
    assert shop.wait_for_event("StandbyLost", "main-1")
    assert shop.wait_for_event("StandbyRestored")
    assert shop.condition("Degraded")["status"] == "False"


def test_no_password_is_shown_anywhere(shop, operator):
    shop.settle(2)
    namespace = shop.namespace
    kinds = ("ShardedCluster", "ShardMove", "Event", "Pod", "Job", "StatefulSet", "ConfigMap")
    shown = [json.dumps(namespace.list(kind)) for kind in kinds]
    shown += [operator.log(), operator.http("/metrics")[1], *map(namespace.log, namespace.names("Pod"))]
    passwords = [value for s in SECRETS for key, value in shop.secret(s).items() if key.endswith("password")]
    assert len(passwords) == 5
    assert "Holding the Lease" in "".join(shown)
    assert not [password for password in passwords if password in "".join(shown)]


def test_deleting_the_resource_keeps_volumes_and_credentials(shop, writers):
    shop.settle(2)
    namespace = shop.namespace
    with writers() as traffic:
        traffic.wait_for_progress()
    secrets, layout = [shop.secret(suffix) for suffix in SECRETS], shop.map.layout
    claims = set(map(uid_of, namespace.list("PersistentVolumeClaim")))

    namespace.delete("ShardedCluster", shop.name)
    until(lambda: not namespace.names("Pod") | namespace.names("ShardMove"), "the pods to end")
    # Too few shards, and paused: the layout can only have come from the ledgers.
    shop.create(8, 1, instances=2, resharding={"paused": True})
    shop.wait_for("Available")
    shop.wait_for("Ready", "False", reason="Paused")

    assert shop.map.layout == layout
    assert [shop.secret(suffix) for suffix in SECRETS] == secrets
    assert set(map(uid_of, namespace.list("PersistentVolumeClaim"))) == claims
    traffic.check()


def test_a_shard_that_has_lost_its_volumes_stalls_and_gets_no_empty_buckets(shop, keys):
    shop.settle(2)
    namespace, layout = shop.namespace, shop.map.layout
    for claim in namespace.names("PersistentVolumeClaim", "shardwright.dev/shard=main-1"):
        namespace.delete("PersistentVolumeClaim", claim)
    for pod in shop.pods("shardwright.dev/shard=main-1"):
        namespace.delete("Pod", name_of(pod))
    shop.wait_for("Stalled", reason="DataMissing", saying="main-1")
    assert "4 of 8 buckets are served" in shop.wait_for("Available", "False")["message"]
    kept = next(bucket for bucket, shard in layout.items() if shard == "main-0")
    with Cluster(shop.uri) as cluster, cluster.transaction(key=keys[kept]) as conn:
        conn.execute("INSERT INTO counters VALUES (%s, 'after the loss', 1)", [keys[kept]])

    # With every volume gone, only the Secret remembers that there was data.
    namespace.delete("ShardedCluster", shop.name)
    for claim in namespace.names("PersistentVolumeClaim"):
        namespace.delete("PersistentVolumeClaim", claim)
    until(lambda: not namespace.names("PersistentVolumeClaim"), "the volumes to go")
    shop.create(8, 1, instances=1)
    shop.wait_for("Stalled", reason="DataMissing", saying="main-0")
    with pytest.raises(psycopg.OperationalError, match='database "app" does not exist'):
        shop.query("main-0", "SELECT")
