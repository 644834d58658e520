"""A shard's StatefulSet."""

import json

from shardwright.spec import ShardedCluster
from shardwright.workloads import names, patroni
from shardwright.workloads.objects import (
    Manifest,
    owned_metadata,
    restricted_container,
    restricted_pod,
    secret_variable,
)

POSTGRES_USER_ID = 999


def stateful_set(cluster: ShardedCluster, shard: str, default_image: str, replicas: int) -> Manifest:
    name, labels = names.shard_object(cluster, shard), names.shard_labels(cluster, shard)
    return {
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": owned_metadata(cluster, name, labels),
        "spec": {
            "replicas": replicas,
            "serviceName": names.headless_service(cluster, shard),
            "selector": {"matchLabels": names.shard_selector(cluster, shard)},
            # After a full stop, the only pod that may lead can be any of them.
            "podManagementPolicy": "Parallel",
            # Kubernetes does not know which pod is the primary: see rollout.py.
            "updateStrategy": {"type": "OnDelete"},
            "template": {
                "metadata": {"labels": labels | {names.SCOPE_LABEL: name}},
                "spec": _pod(cluster, shard, cluster.spec.postgres.image or default_image),
            },
            "volumeClaimTemplates": [_claim(cluster)],
        },
    }


def _claim(cluster: ShardedCluster) -> Manifest:
    storage = cluster.spec.postgres.storage
    spec: Manifest = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": storage.size}}}
    if storage.storage_class:
        spec["storageClassName"] = storage.storage_class
    # Spelt out as the API server stores it, or every server-side apply would count as a change.
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "data", "labels": names.cluster_labels(cluster)},
        "spec": spec | {"volumeMode": "Filesystem"},
        "status": {"phase": "Pending"},
    }


def _pod(cluster: ShardedCluster, shard: str, image: str) -> Manifest:
    return restricted_pod(cluster, POSTGRES_USER_ID) | {
        "serviceAccountName": names.shard_object(cluster, shard),
        "terminationGracePeriodSeconds": 60,
        "affinity": {
            "podAntiAffinity": {
                "preferredDuringSchedulingIgnoredDuringExecution": [
                    _apart(100, "kubernetes.io/hostname", names.shard_selector(cluster, shard)),
                    _apart(50, "topology.kubernetes.io/zone", names.shard_selector(cluster, shard)),
                    _apart(10, "kubernetes.io/hostname", names.postgres_selector(cluster)),
                ]
            }
        },
        "containers": [_container(cluster, shard, image)],
        "volumes": [
            {"name": "config", "configMap": {"name": names.patroni_file_config_map(cluster)}},
            # PostgreSQL refuses a key that others can read.
            {"name": "tls", "secret": {"secretName": names.tls_secret(cluster, shard), "defaultMode": 0o640}},
            {"name": "socket", "emptyDir": {}},
            {"name": "tmp", "emptyDir": {}},
            # Parallel queries outgrow a container's 64 MB.
            {"name": "shm", "emptyDir": {"medium": "Memory"}},
        ],
    }


def _apart(weight: int, topology: str, selector: dict[str, str]) -> Manifest:
    return {
        "weight": weight,
        "podAffinityTerm": {"topologyKey": topology, "labelSelector": {"matchLabels": selector}},
    }


def _container(cluster: ShardedCluster, shard: str, image: str) -> Manifest:
    return restricted_container() | {
        "name": "postgres",
        "image": image,
        "args": ["patroni", f"{patroni.CONFIG_DIRECTORY}/{patroni.CONFIG_FILE}"],
        "env": _environment(cluster, shard),
        "ports": [
            {"name": "postgres", "containerPort": names.POSTGRES_PORT},
            {"name": "patroni", "containerPort": names.PATRONI_PORT},
        ],
        "resources": cluster.spec.postgres.resources.to_wire(),
        "readinessProbe": _probe("/readiness", period=3, failures=3),
        # Fails only when Patroni's own loop has stopped, which would leave a primary unwatched.
        "livenessProbe": _probe("/liveness", period=10, failures=6),
        "volumeMounts": [
            {"name": "data", "mountPath": patroni.VOLUME_DIRECTORY},
            {"name": "config", "mountPath": patroni.CONFIG_DIRECTORY, "readOnly": True},
            {"name": "tls", "mountPath": names.TLS_DIRECTORY, "readOnly": True},
            {"name": "socket", "mountPath": patroni.SOCKET_DIRECTORY},
            {"name": "tmp", "mountPath": "/tmp"},
            {"name": "shm", "mountPath": "/dev/shm"},
        ],
    }


def _probe(path: str, period: int, failures: int) -> Manifest:
    return {
        "httpGet": {"scheme": "HTTPS", "path": path, "port": "patroni"},
        "periodSeconds": period,
        "timeoutSeconds": 5,
        "failureThreshold": failures,
    }


def _environment(cluster: ShardedCluster, shard: str) -> list[Manifest]:
    from_pod = {"PATRONI_NAME": "metadata.name", "POD_IP": "status.podIP"}
    values = {
        "PATRONI_SCOPE": names.shard_object(cluster, shard),
        "PATRONI_KUBERNETES_NAMESPACE": cluster.namespace,
        "PATRONI_KUBERNETES_LABELS": json.dumps(names.shard_labels(cluster, shard)),
        "PATRONI_POSTGRESQL_CONNECT_ADDRESS": f"$(POD_IP):{names.POSTGRES_PORT}",
        "PATRONI_RESTAPI_CONNECT_ADDRESS": f"$(POD_IP):{names.PATRONI_PORT}",
        "PATRONI_RESTAPI_USERNAME": names.PATRONI_USER,
        "PATRONICTL_CONFIG_FILE": f"{patroni.CONFIG_DIRECTORY}/{patroni.CONFIG_FILE}",
    }
    return [
        *(
            {"name": name, "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": path}}}
            for name, path in from_pod.items()
        ),
        *({"name": name, "value": value} for name, value in values.items()),
        secret_variable("PATRONI_SUPERUSER_PASSWORD", names.admin_secret(cluster)),
        secret_variable(
            "PATRONI_REPLICATION_PASSWORD", names.patroni_secret(cluster), "replication-password"
        ),
        secret_variable("PATRONI_RESTAPI_PASSWORD", names.patroni_secret(cluster)),
    ]
