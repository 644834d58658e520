"""Mistakes give Stalled with their cause, and correcting them is enough to go on."""

import pytest

from shardwright import Cluster
from tests.support.kube import Shop, uid_of, until
from tests.support.traffic import SCHEMA

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def shop(namespace):
    """Born with an image that does not exist, and before its migrations' ConfigMap."""
    postgres = {"instances": 1, "image": "localhost/Not:An:Image", "storage": {"size": "2Gi"}}
    shop = Shop(namespace).create(4, 1, instances=1, postgres=postgres)
    shop.wait_for("Stalled", saying="cannot pull image localhost/Not:An:Image")
    shop.edit(postgres={"image": None})
    shop.wait_for("Available", "False", reason="AwaitingSchema")
    shop.wait_for("Stalled", reason="MigrationsMissing", saying="shop-schema")
    namespace.create("ConfigMap", "shop-schema", data={"001.sql": SCHEMA})
    shop.wait_for("Ready")
    return shop


def run(shop, statement, key=1):
    with Cluster(shop.uri) as cluster, cluster.transaction(key=key) as conn:
        cursor = conn.execute(statement)
        return cursor.fetchall() if cursor.description else None


def test_a_cluster_that_began_with_mistakes_tells_its_story(shop):
    reasons = [event["reason"] for event in shop.events()]
    assert reasons[0] == "Creating"
    assert reasons.index("Stalled") < reasons.index("MigrationApplied") < reasons.index("Available")
    assert {"Recovered", "Ready"} <= set(reasons)
    assert run(shop, "SELECT count(*) FROM writes") == [(0,)]


def test_a_failing_migration_names_file_line_and_cause(shop):
    first_line = "CREATE TABLE notes (tenant_id bigint PRIMARY KEY);\n"
    shop.set_migrations({"002_notes.SQL": first_line + "ALTER TABLE notes ADD body txet;"})
    stalled = shop.wait_for("Stalled", reason="MigrationFailed", saying='type "txet" does not exist')
    assert "002_notes.SQL" in stalled["message"] and "line 2" in stalled["message"]
    assert shop.condition("Available")["status"] == "True"
    assert shop.condition("Reconciling")["status"] == shop.condition("Ready")["status"] == "False"

    shop.set_migrations({"002_notes.SQL": first_line + "ALTER TABLE notes ADD body text;"})
    shop.wait_for("Ready")
    assert shop.status["schema"]["applied"] == "002_notes.SQL"
    assert run(shop, "INSERT INTO notes VALUES (1, 'hello') RETURNING body") == [("hello",)]


def test_a_migration_waits_for_the_way_back_and_says_how_to_end_the_wait(shop):
    shop.edit(2, resharding={"rollbackWindow": "1h"})
    shop.wait_for("Ready")
    shop.set_migrations({"003.sql": "ALTER TABLE counters ADD note text;"})
    shop.wait_for("Ready", "False", reason="MigrationWaiting", saying="rollbackWindow")
    shop.settle(2)
    for key in shop.one_key_per_bucket().values():
        assert run(shop, "SELECT note FROM counters", key) == []


def test_a_plan_that_cannot_be_carried_out_is_refused_with_the_table_named(shop):
    shop.settle(2)
    bucket = next(bucket for bucket, shard in shop.map.layout.items() if shard == "main-1")
    shop.query("main-1", f"CREATE VIEW public.outside AS SELECT * FROM bucket_{bucket:04d}.counters")
    shop.edit(1)
    shop.wait_for("Stalled", reason="Unmovable", saying="outside")
    assert shop.counts == {"main-0": 2, "main-1": 2}

    shop.query("main-1", "DROP VIEW public.outside")
    shop.wait_for("Ready")
    assert shop.counts == {"main-0": 4}


def test_a_spec_that_only_the_operator_can_fault_leaves_the_pods_alone(shop):
    shop.settle(1)
    until(lambda: len(shop.pods()) == 1, "the removed shard's pod to end")
    pods = list(map(uid_of, shop.pods()))
    # The CRD's pattern for an image admits a no-break space.
    shop.edit(postgres={"image": "postgres\N{NO-BREAK SPACE}17"})
    shop.wait_for("Stalled", reason="InvalidSpec", saying="spec.postgres.image")
    assert shop.condition("Available")["status"] == "True"
    assert shop.condition("Degraded")["status"] == "False"

    shop.edit(postgres={"image": None})
    shop.wait_for("Ready")
    assert list(map(uid_of, shop.pods())) == pods


def test_a_parameter_that_postgres_does_not_know_stalls_and_good_ones_take_effect(shop):
    shop.settle(1)
    shop.edit(postgres={"parameters": {"wrok_mem": "7MB"}})
    shop.wait_for("Stalled", reason="InvalidParameter", saying="wrok_mem")

    shop.edit(postgres={"parameters": {"wrok_mem": None, "work_mem": "7MB", "shared_buffers": "48MB"}})
    shop.wait_for("Ready")
    settings = "SELECT current_setting('work_mem'), current_setting('shared_buffers')"
    assert run(shop, settings) == [("7MB", "48MB")]


def test_a_parameter_that_postgres_cannot_start_with_stalls_until_it_is_removed(shop):
    shop.settle(1)
    shop.edit(postgres={"parameters": {"shared_preload_libraries": "no_such_library"}})
    shop.wait_for("Stalled", reason="PodFailing", saying="shop-main-0-0")

    shop.edit(postgres={"parameters": {"shared_preload_libraries": None}})
    shop.wait_for("Ready")
    assert run(shop, "SELECT count(*) FROM writes") == [(0,)]


def test_a_name_that_is_taken_is_not_overwritten(shop):
    shop.settle(1)
    theirs = shop.namespace.create("Service", "shop-main-1", spec={"ports": [{"port": 80}]})
    shop.edit(2)
    shop.wait_for("Stalled", reason="NameTaken", saying="Service shop-main-1")
    shop.settle(1)
    assert shop.namespace.get("Service", "shop-main-1")["spec"] == theirs["spec"]
    until(lambda: not shop.namespace.names("Role", "shardwright.dev/shard=main-1"), "the unused parts to go")
    shop.namespace.delete("Service", "shop-main-1")


def test_a_deleted_secret_is_not_made_again_with_another_password(shop):
    shop.settle(1)
    saved = shop.namespace.get("Secret", "shop-app")
    shop.namespace.delete("Secret", "shop-app")
    shop.edit(resharding={"maxConcurrentMoves": 3})
    shop.wait_for("Stalled", reason="CredentialsMissing", saying="shop-app")

    shop.namespace.create("Secret", "shop-app", saved["metadata"]["labels"], data=saved["data"])
    shop.edit(resharding={"maxConcurrentMoves": 2})
    shop.wait_for("Ready")


def test_a_shard_move_made_by_hand_is_refused(shop):
    spec = {"cluster": "shop", "source": "main-0", "target": "main-1", "buckets": [0]}
    shop.namespace.create("ShardMove", "mine", spec=spec)

    def status():
        return shop.namespace.get("ShardMove", "mine").get("status", {})

    until(lambda: status().get("phase") == "Refused", "the refusal")
    assert "spec.placement" in status()["message"]
    assert shop.namespace.get("Job", "mine") is None
