"""Everything that the operator applies for a cluster and for each of its shards."""

import yaml

from shardwright.spec import ShardedCluster
from shardwright.spec.postgres import MAX_INSTANCES
from shardwright.workloads import names, patroni
from shardwright.workloads.objects import Manifest, owned_metadata
from shardwright.workloads.statefulset import stateful_set

_RBAC = "rbac.authorization.k8s.io"
_PRIMARY = {names.ROLE_LABEL: "primary"}


def cluster_manifests(cluster: ShardedCluster) -> list[Manifest]:
    """What the shards share. Apply these before any shard's."""
    labels = names.cluster_labels(cluster)
    configuration = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": owned_metadata(cluster, names.patroni_file_config_map(cluster), labels),
        "data": {patroni.CONFIG_FILE: yaml.safe_dump(patroni.static_configuration(cluster))},
    }
    any_primary = _service(
        owned_metadata(cluster, names.shards_service(cluster), labels),
        selector=names.postgres_selector(cluster) | _PRIMARY,
    )
    return [configuration, any_primary]


def shard_manifests(cluster: ShardedCluster, shard: str, default_image: str, replicas: int) -> list[Manifest]:
    """One shard's objects, in the order to apply them. `replicas` comes from `wanted_replicas`."""
    selector = names.shard_selector(cluster, shard)
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": _metadata(cluster, shard),
        "spec": {
            "maxUnavailable": 1,
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
            "selector": {"matchLabels": selector},
        },
    }
    return [
        *_patroni_access(cluster, shard),
        _service(_metadata(cluster, shard), selector=selector | _PRIMARY),
        _service(
            _metadata(cluster, shard) | {"name": names.headless_service(cluster, shard)},
            selector=selector,
            clusterIP="None",
            publishNotReadyAddresses=True,
        ),
        budget,
        stateful_set(cluster, shard, default_image, replicas),
    ]


def _metadata(cluster: ShardedCluster, shard: str) -> Manifest:
    return owned_metadata(cluster, names.shard_object(cluster, shard), names.shard_labels(cluster, shard))


def _service(metadata: Manifest, **spec: object) -> Manifest:
    port = {"name": "postgres", "port": names.POSTGRES_PORT, "targetPort": "postgres"}
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": [port], **spec}}


def _patroni_access(cluster: ShardedCluster, shard: str) -> list[Manifest]:
    """An account per shard, so that its pods can change nothing but themselves and their own ConfigMaps."""
    name = names.shard_object(cluster, shard)
    pods = [names.pod_name(cluster, shard, ordinal) for ordinal in range(MAX_INSTANCES)]
    config_maps = list(names.patroni_config_maps(cluster, shard))
    rules = [
        # Kubernetes cannot narrow these verbs by name.
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch"]},
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", "watch", "create"]},
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["patch"], "resourceNames": pods},
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["patch"], "resourceNames": config_maps},
    ]
    return [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": _metadata(cluster, shard)},
        {"apiVersion": f"{_RBAC}/v1", "kind": "Role", "metadata": _metadata(cluster, shard), "rules": rules},
        {
            "apiVersion": f"{_RBAC}/v1",
            "kind": "RoleBinding",
            "metadata": _metadata(cluster, shard),
            "roleRef": {"apiGroup": _RBAC, "kind": "Role", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": cluster.namespace}],
        },
    ]
