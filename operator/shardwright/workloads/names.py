"""Names, labels and addresses of everything that belongs to a cluster."""

import re
from typing import NamedTuple

from shardwright.spec import GROUP, ShardedCluster

CLUSTER_LABEL = f"{GROUP}/cluster"
SHARD_LABEL = f"{GROUP}/shard"
MOVE_LABEL = f"{GROUP}/move"
COMPONENT_LABEL = "app.kubernetes.io/component"
# Patroni keeps the first on each pod, and finds a shard's pods and ConfigMaps by the second.
ROLE_LABEL = "role"
SCOPE_LABEL = "cluster-name"

DATABASE = "app"
ADMIN_ROLE = "postgres"
OWNER_ROLE = "app_owner"
APP_ROLE = "app"
REPLICATION_ROLE = "replicator"
PATRONI_USER = "patroni"

POSTGRES_PORT = 5432
PATRONI_PORT = 8008
TLS_DIRECTORY = "/etc/shardwright/tls"
# The same in mover and PostgreSQL pods, since subscriptions reuse the mover's connection options.
CA_FILE = f"{TLS_DIRECTORY}/ca.crt"


class PatroniConfigMaps(NamedTuple):
    config: str
    leader: str
    sync: str
    failover: str


def shard_name(index: int) -> str:
    return f"main-{index}"


def shard_object(cluster: ShardedCluster, shard: str) -> str:
    """The shard's StatefulSet, primary Service, disruption budget, account and Patroni scope."""
    return f"{cluster.name}-{shard}"


def headless_service(cluster: ShardedCluster, shard: str) -> str:
    return f"{shard_object(cluster, shard)}-pods"


def shards_service(cluster: ShardedCluster) -> str:
    return f"{cluster.name}-shards"


def pod_name(cluster: ShardedCluster, shard: str, ordinal: int) -> str:
    return f"{shard_object(cluster, shard)}-{ordinal}"


def patroni_config_maps(cluster: ShardedCluster, shard: str) -> PatroniConfigMaps:
    """Patroni makes these itself. Delete them only together with the shard's volumes."""
    return PatroniConfigMaps(*(f"{shard_object(cluster, shard)}-{key}" for key in PatroniConfigMaps._fields))


def patroni_file_config_map(cluster: ShardedCluster) -> str:
    return f"{cluster.name}-patroni"


def admin_secret(cluster: ShardedCluster) -> str:
    return f"{cluster.name}-admin"


def owner_secret(cluster: ShardedCluster) -> str:
    return f"{cluster.name}-owner"


def app_secret(cluster: ShardedCluster) -> str:
    return f"{cluster.name}-app"


def patroni_secret(cluster: ShardedCluster) -> str:
    return f"{cluster.name}-patroni"


def ca_secret(cluster: ShardedCluster) -> str:
    return f"{cluster.name}-ca"


def tls_secret(cluster: ShardedCluster, shard: str) -> str:
    return f"{shard_object(cluster, shard)}-tls"


def move_object(cluster: ShardedCluster, move_id: int | str) -> str:
    """The ShardMove and its Job. Ids of up to 17 characters keep it within a Job's 63."""
    return f"{cluster.name}-move-{move_id}"


def shard_host(cluster: ShardedCluster, shard: str) -> str:
    return f"{shard_object(cluster, shard)}.{cluster.namespace}.svc"


def shards_host(cluster: ShardedCluster) -> str:
    return f"{shards_service(cluster)}.{cluster.namespace}.svc"


def cluster_labels(cluster: ShardedCluster) -> dict[str, str]:
    # Never the resource's own labels: GitOps tools would claim, and prune, whatever carried them.
    return {"app.kubernetes.io/managed-by": "shardwright", CLUSTER_LABEL: cluster.name}


def postgres_selector(cluster: ShardedCluster) -> dict[str, str]:
    """Selects the PostgreSQL pods of all shards, and no mover."""
    return {CLUSTER_LABEL: cluster.name, COMPONENT_LABEL: "postgres"}


def shard_selector(cluster: ShardedCluster, shard: str) -> dict[str, str]:
    return postgres_selector(cluster) | {SHARD_LABEL: shard}


def shard_labels(cluster: ShardedCluster, shard: str) -> dict[str, str]:
    return cluster_labels(cluster) | shard_selector(cluster, shard)


def selector_text(labels: dict[str, str]) -> str:
    return ",".join(f"{name}={value}" for name, value in labels.items())


def is_claim(cluster: ShardedCluster, name: str, shard: str | None = None) -> bool:
    """Whether a StatefulSet of the shard, or of any of the cluster's, would use the claim of this name."""
    return bool(re.fullmatch(rf"data-{cluster.name}-{shard or 'main-[0-9]+'}-[0-9]+", name))
