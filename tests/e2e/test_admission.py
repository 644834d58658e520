"""The CRDs' defaults and refusals, as the real API server applies them."""

import copy
import json
import uuid

import pytest
from kubernetes import client, config

from shardwright.spec import CLUSTER_PLURAL, GROUP, MOVE_PLURAL, VERSION, SpecError, parse_cluster, parse_move
from shardwright.spec.postgres import RESERVED_PARAMETERS

MINIMAL = {"key": {"column": "tenant_id"}, "placement": {"shards": 2}}
MOVE = {"cluster": "absent", "source": "main-0", "target": "main-1", "buckets": [3, 5]}


def resource(spec, name="shop", kind="ShardedCluster"):
    return {
        "apiVersion": f"{GROUP}/{VERSION}",
        "kind": kind,
        "metadata": {"name": name},
        "spec": copy.deepcopy(spec),
    }


class Api:
    def __init__(self, api_client, namespace):
        self.objects = client.CustomObjectsApi(api_client)
        self.place = (GROUP, VERSION, namespace)

    def create(self, body, plural=CLUSTER_PLURAL, dry_run="All"):
        return self.objects.create_namespaced_custom_object(
            *self.place, plural, body, dry_run=dry_run, field_validation="Strict"
        )

    def edit(self, name, spec, plural=CLUSTER_PLURAL):
        return self.objects.patch_namespaced_custom_object(
            *self.place, plural, name, {"spec": spec}, dry_run="All"
        )

    def scale(self, name, shards):
        return self.objects.patch_namespaced_custom_object_scale(
            *self.place, CLUSTER_PLURAL, name, {"spec": {"replicas": shards}}, dry_run="All"
        )


@pytest.fixture(scope="module")
def api():
    with config.new_client_from_config() as api_client:
        core = client.CoreV1Api(api_client)
        namespace = f"admission-{uuid.uuid4().hex[:8]}"
        core.create_namespace({"metadata": {"name": namespace}})
        # Rules about changes need a stored resource, which an operator would otherwise give real servers.
        quota = {"metadata": {"name": "nothing-runs"}, "spec": {"hard": {"pods": "0", "secrets": "0"}}}
        core.create_namespaced_resource_quota(namespace, quota)
        yield Api(api_client, namespace)
        core.delete_namespace(namespace)


@pytest.fixture(scope="module")
def stored(api):
    api.create(resource(MINIMAL, name="stored"), dry_run=None)
    return "stored"


def refusal(request, *arguments):
    with pytest.raises(client.ApiException) as error:
        request(*arguments)
    assert error.value.status in (400, 422)
    return json.loads(error.value.body)["message"]


def test_the_server_and_the_model_fill_in_the_same_defaults(api):
    created = api.create(resource(MINIMAL))
    assert created["spec"] == {
        "logicalShards": 64,
        "key": {"column": "tenant_id", "type": "bigint", "strategy": "hash"},
        "placement": {"shards": 2, "algorithm": "balanced"},
        "schema": {},
        "postgres": {"instances": 2, "resources": {}, "storage": {"size": "10Gi"}},
        "resharding": {"rollbackWindow": "15m", "paused": False, "maxConcurrentMoves": 2},
    }
    assert parse_cluster(created).spec == parse_cluster(resource(MINIMAL)).spec


def test_a_new_resource_does_not_look_up_to_date(api):
    created = api.create(resource(MINIMAL, name="new"), dry_run=None)
    assert created["status"]["observedGeneration"] == -1


def test_every_field_is_accepted_and_kept(api):
    spec = {
        "logicalShards": 4096,
        "key": {"column": "Tenant Id", "type": "uuid", "strategy": "hash"},
        "placement": {"shards": 256, "algorithm": "balanced"},
        "schema": {"migrations": [{"configMap": "shop.schema-1"}]},
        "postgres": {
            "instances": 3,
            "image": "example.test/postgres:18",
            "imagePullSecrets": [{"name": "registry"}],
            "resources": {
                "requests": {"cpu": "500m", "memory": "1Gi", "ephemeral-storage": "1Gi"},
                "limits": {"cpu": 2, "memory": "1Gi", "ephemeral-storage": "2Gi"},
            },
            "parameters": {"max_connections": 300, "TimeZone": "UTC", "auto_explain.log_analyze": "on"},
            "storage": {"size": "1.5Ti", "storageClass": "fast"},
        },
        "resharding": {
            "rollbackWindow": "0s",
            "paused": True,
            "maxConcurrentMoves": 4,
            "maxBytesPerSecond": "50Mi",
        },
    }
    created = api.create(resource(spec, name="a" * 40))
    assert created["spec"] == spec == parse_cluster(created).spec.to_wire()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"placement": {"shards": 65}}, "lower placement.shards"),
        ({"placement": {"shards": 0}}, "greater than or equal to 1"),
        ({"placement": {"shards": "2"}}, "integer"),
        ({"logicalShards": 4097}, "less than or equal to 4096"),
        ({"key": {"column": "é" * 32}}, "at most 63 bytes"),
        ({"key": {"column": "id", "strategy": "range"}}, "hash"),
        ({"router": {"replicas": 2}}, "unknown field"),
        ({"schema": {"migrations": [{"configMap": "Shop"}]}}, "configMap"),
        ({"postgres": {"storage": {"size": 10}}}, "with its unit"),
        ({"postgres": {"storage": {"size": "10GB"}}}, "storage.size"),
        ({"postgres": {"parameters": {"work_mem": "8MB", "FSync": "off"}}}, "FSync is set by the operator"),
        ({"postgres": {"parameters": {"a = 1\nfsync": "off"}}}, "only letters, digits"),
        ({"postgres": {"parameters": {"jit": False}}}, "parameters.jit"),
        ({"postgres": {"resources": {"requests": {"cpu": 2}, "limits": {"cpu": "500m"}}}}, "above its limit"),
        ({"resharding": {"rollbackWindow": "1 day"}}, "rollbackWindow"),
        ({"resharding": {"maxBytesPerSecond": "50m"}}, "at least 1Ki"),
    ],
)
def test_the_server_and_the_model_refuse_the_same_specs(api, change, cause):
    body = resource(MINIMAL | change)
    assert cause in refusal(api.create, body)
    with pytest.raises(SpecError, match=cause):
        parse_cluster(body)


def test_every_reserved_parameter_is_refused_by_name(api):
    for name in RESERVED_PARAMETERS:
        body = resource(MINIMAL | {"postgres": {"parameters": {name: "1"}}})
        assert f"{name} is set by the operator" in refusal(api.create, body)


@pytest.mark.parametrize("name", ["a" * 41, "1shop", "shop.eu"])
def test_a_name_that_services_cannot_take_is_refused(api, name):
    assert "start with a letter" in refusal(api.create, resource(MINIMAL, name))
    with pytest.raises(SpecError, match="start with a letter"):
        parse_cluster(resource(MINIMAL, name))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"key": {"column": "user_id"}}, "key cannot be changed"),
        ({"key": {"type": "text"}}, "key cannot be changed"),
        ({"logicalShards": 32}, "cannot be reduced"),
        ({"logicalShards": 128}, "cannot be raised"),
        ({"placement": {"shards": 65}}, "lower placement.shards"),
        ({"postgres": {"storage": {"size": "20Gi"}}}, "storage cannot be changed"),
        ({"postgres": {"storage": {"storageClass": "fast"}}}, "storage cannot be changed"),
    ],
)
def test_a_change_that_cannot_be_carried_out_is_refused(api, stored, change, cause):
    assert cause in refusal(api.edit, stored, change)


def test_other_changes_are_accepted(api, stored):
    edited = api.edit(stored, {"placement": {"shards": 64}, "postgres": {"instances": 1}})
    assert (edited["spec"]["placement"]["shards"], edited["spec"]["postgres"]["instances"]) == (64, 1)


def test_scaling_obeys_the_same_rules(api, stored):
    assert api.scale(stored, 4)["spec"]["replicas"] == 4
    assert "lower placement.shards" in refusal(api.scale, stored, 65)
    assert "greater than or equal to 1" in refusal(api.scale, stored, 0)


def test_a_move_to_its_own_source_is_refused(api):
    body = resource(MOVE | {"target": "main-0"}, kind="ShardMove")
    assert "different shards" in refusal(api.create, body, MOVE_PLURAL)
    with pytest.raises(SpecError, match="different shards"):
        parse_move(body)


def test_a_move_cannot_be_changed(api):
    created = api.create(resource(MOVE, name="move", kind="ShardMove"), MOVE_PLURAL, dry_run=None)
    assert created["status"]["phase"] == "Pending"
    assert "a move cannot be changed" in refusal(api.edit, "move", {"buckets": [3]}, MOVE_PLURAL)
