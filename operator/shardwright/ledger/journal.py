"""What has happened on a shard, in plain words. The operator turns entries into Events."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from psycopg.rows import class_row

from shardwright.ledger.connection import Connection


@dataclass(frozen=True)
class Entry:
    id: int
    at: datetime
    move: str | None
    reason: str
    warning: bool
    message: str
    details: dict[str, Any]
    """For BucketMoved: bucket, source, target, epoch, bytes and pause_ms."""


def record(conn: Connection, move: str | None, reason: str, message: str, *, warning: bool = False) -> None:
    """Adds an entry, unless the move said the same within the last ten minutes."""
    conn.execute(
        """INSERT INTO shardwright.journal (move, reason, warning, message)
        SELECT %(move)s, %(reason)s, %(warning)s, %(message)s WHERE NOT EXISTS (
            SELECT FROM (SELECT * FROM shardwright.journal ORDER BY id DESC LIMIT 100) recent
            WHERE move = %(move)s AND message = %(message)s AND at > now() - interval '10 minutes')""",
        {"move": move, "reason": reason, "warning": warning, "message": message},
    )


def unreported(conn: Connection, limit: int = 200) -> list[Entry]:
    query = """SELECT id, at, move, reason, warning, message, details FROM shardwright.journal
        WHERE NOT reported ORDER BY id LIMIT %s"""
    return conn.cursor(row_factory=class_row(Entry)).execute(query, [limit]).fetchall()


def mark_reported(conn: Connection, entries: Sequence[Entry]) -> None:
    conn.execute(
        "UPDATE shardwright.journal SET reported = true WHERE id = ANY (%s)", [[e.id for e in entries]]
    )
