"""The smart client: transactions that go straight to the shard that owns their key."""

from shardwright.client.cluster import AsyncCluster, Cluster
from shardwright.client.errors import (
    ClusterError,
    CommitUnknownError,
    ConfigurationError,
    ConnectionLostError,
    InvalidKeyError,
    RolledBackError,
    TransactionEndedError,
    UnavailableError,
)

__all__ = [
    "AsyncCluster",
    "Cluster",
    "ClusterError",
    "CommitUnknownError",
    "ConfigurationError",
    "ConnectionLostError",
    "InvalidKeyError",
    "RolledBackError",
    "TransactionEndedError",
    "UnavailableError",
]
