"""Resource in, Kubernetes manifests out; and what the running objects say about a shard. No I/O."""

from shardwright.workloads import names
from shardwright.workloads.credentials import CredentialsError, missing_secrets, secret_names, secret_value
from shardwright.workloads.manifests import cluster_manifests, shard_manifests
from shardwright.workloads.mover import mover_job, shard_move
from shardwright.workloads.objects import Manifest
from shardwright.workloads.rollout import next_step, wanted_replicas
from shardwright.workloads.state import Member, ShardState, read_shard

__all__ = [
    "CredentialsError",
    "Manifest",
    "Member",
    "ShardState",
    "cluster_manifests",
    "missing_secrets",
    "mover_job",
    "names",
    "next_step",
    "read_shard",
    "secret_names",
    "secret_value",
    "shard_manifests",
    "shard_move",
    "wanted_replicas",
]
