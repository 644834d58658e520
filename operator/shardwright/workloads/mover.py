"""A ShardMove and the Job that carries it out."""

from collections.abc import Iterable

from shardwright.spec import API_VERSION, MoveSpec, ShardedCluster, ShardMove
from shardwright.workloads import names
from shardwright.workloads.objects import (
    Manifest,
    owned_metadata,
    restricted_container,
    restricted_pod,
    secret_variable,
)

MOVER_USER_ID = 10001
_UNLIMITED = 2**31 - 1


def shard_move(
    cluster: ShardedCluster, move_id: int | str, source: str, target: str, buckets: Iterable[int]
) -> Manifest:
    spec = MoveSpec(cluster=cluster.name, source=source, target=target, buckets=sorted(buckets))
    labels = names.cluster_labels(cluster) | {names.MOVE_LABEL: str(move_id)}
    return {
        "apiVersion": API_VERSION,
        "kind": "ShardMove",
        "metadata": owned_metadata(cluster, names.move_object(cluster, move_id), labels),
        "spec": spec.to_wire(),
    }


def mover_job(cluster: ShardedCluster, move: ShardMove, move_id: int | str, image: str) -> Manifest:
    """`move` is as the API server returned it, with its uid. A Job cannot be changed: create it once."""
    labels = names.cluster_labels(cluster) | {names.COMPONENT_LABEL: "mover", names.MOVE_LABEL: str(move_id)}
    source, target = (admin_conninfo(cluster, shard) for shard in (move.spec.source, move.spec.target))
    container = restricted_container() | {
        "name": "mover",
        "image": image,
        "args": ["move", str(move_id), "--source", source, "--target", target],
        "env": [
            secret_variable("PGPASSWORD", names.admin_secret(cluster)),
            {"name": "HOME", "value": "/tmp"},
        ],
        "resources": {"requests": {"cpu": "50m", "memory": "128Mi"}},
        "volumeMounts": [
            {"name": "tls", "mountPath": names.TLS_DIRECTORY, "readOnly": True},
            {"name": "tmp", "mountPath": "/tmp"},
        ],
    }
    authority = {"secretName": names.admin_secret(cluster), "items": [{"key": "ca.crt", "path": "ca.crt"}]}
    pod = restricted_pod(cluster, MOVER_USER_ID) | {
        "automountServiceAccountToken": False,
        "restartPolicy": "OnFailure",
        # A mover may be killed at any step, so there is nothing to wait for.
        "terminationGracePeriodSeconds": 2,
        "containers": [container],
        "volumes": [{"name": "tls", "secret": authority}, {"name": "tmp", "emptyDir": {}}],
    }
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": owned_metadata(move, move.metadata.name, labels),
        "spec": {"backoffLimit": _UNLIMITED, "template": {"metadata": {"labels": labels}, "spec": pod}},
    }


def admin_conninfo(cluster: ShardedCluster, shard: str) -> str:
    """Reaches a shard's primary from a mover or PostgreSQL pod. It holds no password."""
    return (
        f"host={names.shard_host(cluster, shard)} port={names.POSTGRES_PORT} dbname={names.DATABASE} "
        f"user={names.ADMIN_ROLE} sslmode=verify-full sslrootcert={names.CA_FILE}"
    )
