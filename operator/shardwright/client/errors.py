"""The client's errors. Errors in the application's SQL stay psycopg's.

None of these is a psycopg error, so that a handler that retries on OperationalError cannot replay a commit.
"""

from shardwright import keys


class ClusterError(Exception):
    retry_safe: bool = False
    """Whether the transaction certainly had no effect, and running it again may succeed."""


class ConfigurationError(ClusterError):
    """The URI, the credentials or an option is wrong, or the client is closed. Nothing ran."""


class InvalidKeyError(ClusterError, keys.InvalidKeyError):
    """The key or bucket cannot be one of this cluster's. Nothing ran."""


class UnavailableError(ClusterError):
    """No shard served the bucket in time. Nothing ran."""

    retry_safe = True


class RolledBackError(ClusterError):
    """The block ended, but its transaction could not be committed."""

    retry_safe = True


class ConnectionLostError(RolledBackError):
    """The connection broke before anything could be committed."""


class CommitUnknownError(ClusterError):
    """COMMIT was sent, and may or may not last. Look at the data before running the transaction again."""


class TransactionEndedError(ClusterError):
    """The block's own SQL ended its transaction, or the connection was used after the block."""
