"""Sharded PostgreSQL on Kubernetes. Applications need only the smart client exported here."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shardwright.client import (
        AsyncCluster,
        Cluster,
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


def __getattr__(name: str) -> object:
    """Loads the client on first use, so that importing any other part does not load psycopg."""
    if name in __all__:
        return getattr(import_module("shardwright.client"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
