"""The ledger's own SQLSTATEs and errors."""

MOVED = "SW001"
"""The bucket is not served here, and nothing has run. The detail is JSON that may name its new shard."""

STALE = "SW002"
"""A step's compare-and-set matched nothing."""


class LedgerError(Exception):
    """The ledger cannot be used as asked. The message says why, and what to do."""
