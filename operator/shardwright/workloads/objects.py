"""Parts that many manifests share."""

from typing import Any

from shardwright.spec import ShardedCluster, ShardMove

Manifest = dict[str, Any]


def owned_metadata(owner: ShardedCluster | ShardMove, name: str, labels: dict[str, str]) -> Manifest:
    """Metadata of an object that is deleted with its owner."""
    reference = {
        "apiVersion": owner.api_version,
        "kind": owner.kind,
        "name": owner.metadata.name,
        "uid": owner.metadata.uid,
        "controller": True,
    }
    return kept_metadata(owner, name, labels) | {"ownerReferences": [reference]}


def kept_metadata(resource: ShardedCluster | ShardMove, name: str, labels: dict[str, str]) -> Manifest:
    """Metadata of an object that outlives the resource."""
    return {"name": name, "namespace": resource.metadata.namespace, "labels": labels}


def restricted_pod(cluster: ShardedCluster, user: int) -> Manifest:
    """The start of a pod spec that the `restricted` Pod Security profile admits."""
    pod: Manifest = {
        "enableServiceLinks": False,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": user,
            "runAsGroup": user,
            "fsGroup": user,
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    if secrets := cluster.spec.postgres.image_pull_secrets:
        pod["imagePullSecrets"] = [secret.to_wire() for secret in secrets]
    return pod


def restricted_container() -> Manifest:
    return {
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }


def secret_variable(name: str, secret: str, key: str = "password") -> Manifest:
    return {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}
