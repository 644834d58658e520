"""Whether a link can still be trusted. No I/O."""

from collections.abc import Sequence

from shardwright.ledger.state import LinkEnd
from shardwright.move.sqlcall import pretty_bytes

_SHARE_OF_RETENTION_LIMIT = 0.8
"""A link is given up before max_slot_wal_keep_size, at which the server would cut off standbys too."""


def retention_fault(end: LinkEnd) -> str | None:
    if end.slot_status in ("lost", "unreserved"):
        return f"{end.shard} no longer has the WAL that {end.peer} needs"
    if end.retention_limit and end.retained_bytes > _SHARE_OF_RETENTION_LIMIT * end.retention_limit:
        return f"{end.peer} fell so far behind that {end.shard} kept {pretty_bytes(end.retained_bytes)} of WAL for it"
    return None


def link_fault(ends: Sequence[LinkEnd]) -> str | None:
    """Why the copies that these ends keep can never be flipped to, given that both shards were read."""
    for end in ends:
        # A stream may have run ahead of the promoted standby, or behind it, and would not say so.
        if end.failed_over:
            return f"{end.shard} has failed over"
        if end.state != "streaming":
            return "the copy was interrupted" if end.state == "copying" else "its streams were closed"
        if end.slot_status is None:
            return f"the replication slot on {end.shard} is gone"
        if fault := retention_fault(end):
            return fault
    return f"{ends[0].peer} has no record of the copy" if len(ends) == 1 else None
