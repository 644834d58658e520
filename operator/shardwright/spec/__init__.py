"""The ShardedCluster and ShardMove resources as models. `crds/` is generated from them."""

from shardwright.spec.base import API_VERSION, GROUP, VERSION, Metadata
from shardwright.spec.cluster import MAX_BUCKETS, MAX_SHARDS, ClusterSpec, Key, ShardedCluster
from shardwright.spec.crd import CLUSTER_PLURAL, MOVE_PLURAL
from shardwright.spec.move import MoveSpec, ShardMove
from shardwright.spec.parse import SpecError, parse_cluster, parse_move

__all__ = [
    "API_VERSION",
    "CLUSTER_PLURAL",
    "GROUP",
    "MAX_BUCKETS",
    "MAX_SHARDS",
    "MOVE_PLURAL",
    "VERSION",
    "ClusterSpec",
    "Key",
    "Metadata",
    "MoveSpec",
    "ShardMove",
    "ShardedCluster",
    "SpecError",
    "parse_cluster",
    "parse_move",
]
