"""The operator at rest: no writes, repair of drift, probes, metrics and the Lease."""

import asyncio

import pytest

from shardwright.controller import servers
from shardwright.controller.context import Pass
from shardwright.controller.kube import POD, Kube
from shardwright.spec import parse_cluster
from tests.support.kube import Shop, name_of, uid_of, until
from tests.support.traffic import SCHEMA

pytestmark = pytest.mark.timeout(900)

CHILDREN = ("StatefulSet", "Service", "PodDisruptionBudget", "ServiceAccount", "Role", "RoleBinding")


@pytest.fixture(scope="module")
def shop(namespace):
    shop = Shop(namespace).create(4, 1, instances=1, migrations={"1.sql": SCHEMA})
    shop.wait_for("Ready")
    shop.settle(2)
    return shop


def ledger_row_versions(shop):
    tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'shardwright'"
    return {
        (shard, table): shop.query(shard, f"SELECT ctid, xmin FROM shardwright.{table} ORDER BY 1")
        for shard in shop.counts
        for (table,) in shop.query(shard, tables)
    }


def test_a_settled_cluster_causes_no_writes(shop, operator):
    mine = {"namespace": shop.namespace.name}

    def make_passes(number):
        goal = operator.metric("shardwright_reconcile_seconds_count", **mine) + number

        def nudge():
            annotations = {
                "nudged": shop.namespace.get("ConfigMap", "shop-schema")["metadata"]["resourceVersion"]
            }
            shop.namespace.patch("ConfigMap", "shop-schema", metadata={"annotations": annotations})
            return operator.metric("shardwright_reconcile_seconds_count", **mine) >= goal

        until(nudge, f"{number} passes")

    def snapshot():
        kinds = ("ShardedCluster", "ShardMove", "Secret", *CHILDREN)
        items = {(kind, name_of(item)): item for kind in kinds for item in shop.namespace.list(kind)}
        versions = {key: item["metadata"]["resourceVersion"] for key, item in items.items()}
        return versions, len(shop.events()), ledger_row_versions(shop)

    make_passes(2)
    before, writes = snapshot(), operator.metric("shardwright_api_writes_total", **mine)
    make_passes(4)
    assert operator.metric("shardwright_api_writes_total", **mine) == writes > 0
    assert snapshot() == before

    operator.namespace.delete("Pod", name_of(operator.leader()))
    make_passes(2)
    assert snapshot() == before
    assert shop.resource["metadata"].keys().isdisjoint({"annotations", "finalizers"})


def test_drift_is_repaired(shop):
    namespace = shop.namespace
    service = namespace.get("Service", "shop-main-0")
    namespace.patch("PodDisruptionBudget", "shop-main-1", spec={"maxUnavailable": 5})
    namespace.patch("Service", "shop-main-0", spec={"selector": {"role": "replica"}})
    namespace.delete("Service", "shop-shards")
    until(lambda: namespace.get("Service", "shop-shards"), "the Service")
    until(lambda: namespace.get("Service", "shop-main-0")["spec"] == service["spec"], "the selector")
    until(
        lambda: namespace.get("PodDisruptionBudget", "shop-main-1")["spec"]["maxUnavailable"] == 1,
        "the budget",
    )


def test_probes_and_metrics(shop, operator):
    shop.wait_for("Ready")
    assert operator.http("/healthz")[0] == operator.http("/readyz")[0] == 200
    mine = {"namespace": shop.namespace.name, "cluster": "shop"}
    until(lambda: operator.metric("shardwright_cluster_condition", condition="Ready", **mine) == 1, "metrics")
    assert operator.metric("shardwright_shard_buckets", **mine) == 4
    assert operator.metric("shardwright_shard_has_primary", **mine) == 2


def test_replicas_share_a_lease_and_one_that_loses_it_exits(shop, operator):
    with operator.scaled(2):
        first = operator.leader()
        [second] = [pod for pod in operator.pods() if uid_of(pod) != uid_of(first)]
        assert [operator.metric("shardwright_leader", pod) for pod in (first, second)] == [1, 0]

        operator.namespace.patch("Lease", operator.NAME, spec={"holderIdentity": name_of(second)})
        assert operator.wait_for_exit(first) == 1
        until(lambda: operator.metric("shardwright_leader", second) == 1, "the second replica to lead")
        shop.edit(resharding={"maxConcurrentMoves": 3})
        shop.wait_for("Ready")


def is_alone(shop, address):
    """What the operator asks Patroni's records before it trusts a commit that no standby has confirmed."""

    async def ask():
        api = await Kube.connect()
        run = Pass(api, None, None, None, shop.resource, parse_cluster(shop.resource), spec_is_valid=True)
        try:
            run.objects[POD] = await api.list(POD, shop.namespace.name)
            return await servers.is_alone(run, "main-0", address)
        finally:
            await api.close()

    return asyncio.run(ask())


def test_changes_of_instances_and_resources_take_effect(shop):
    shop.settle(1)
    shop.edit(postgres={"instances": 2, "resources": {"requests": {"memory": "64Mi"}}})
    shop.wait_for("Ready")
    pods = shop.pods("shardwright.dev/shard=main-0")
    assert [pod["spec"]["containers"][0]["resources"] for pod in pods] == [
        {"requests": {"memory": "64Mi"}}
    ] * 2
    assert shop.query("main-0", "SELECT sync_state FROM pg_stat_replication") == [("sync",)]
    assert shop.query("main-0", "SELECT replicated FROM shardwright.shards") == [(True,)]
    addresses = [pod["status"]["podIP"] for pod in pods]
    assert not any(is_alone(shop, address) for address in addresses)

    shop.edit(postgres={"instances": 1})
    shop.wait_for("Ready")
    [(primary,)] = shop.query("main-0", "SELECT host(inet_server_addr())")
    until(lambda: is_alone(shop, primary), "Patroni to strike the standby off")
    assert [address for address in addresses if is_alone(shop, address)] == [primary]
    assert len(shop.pods("shardwright.dev/shard=main-0")) == 1
