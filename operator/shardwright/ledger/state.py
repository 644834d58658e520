"""A shard's whole ledger, as the admin reads it."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from psycopg.rows import class_row, dict_row

from shardwright.ledger.connection import Connection, scalar
from shardwright.ledger.directory import READ_DIRECTORY, Directory, parse_directory
from shardwright.ledger.sqlfiles import load_sql


@dataclass(frozen=True)
class Move:
    id: str
    source: str
    target: str
    buckets: list[int]
    epochs: list[int]
    remaining: list[int]
    """The buckets that the source still owns at the epochs of the order."""
    state: Literal["open", "done", "cancelled"]
    paused: bool
    max_bytes_per_second: int | None
    phase: str
    bytes_total: int
    bytes_copied: int
    lag_bytes: int | None
    blocker: str | None
    created_at: datetime
    ended_at: datetime | None
    failed_copies: int = 0


@dataclass(frozen=True)
class LinkEnd:
    """One shard's view of a link. The slot is that of the stream which leaves this shard."""

    id: str
    move: str
    shard: str
    peer: str
    origin: bool
    state: Literal["copying", "streaming", "closing"]
    buckets: list[int]
    failed_over: bool
    flipped_at: datetime | None
    slot_status: str | None
    slot_active: bool
    retained_bytes: int
    lag_bytes: int
    retention_limit: int | None


@dataclass(frozen=True)
class Ledger(Directory):
    moves: Mapping[str, Move]
    links: Mapping[str, LinkEnd]
    read_at: datetime
    first_layout: list[str] | None
    founding_complete: bool
    max_links: int
    stray_slots: list[str]
    stuck_sessions: list[int]
    """Pids of movers that have lost their lease, or hold a gate for too long."""


def read_ledger(conn: Connection) -> Ledger | None:
    """The ledger in one snapshot, or None on a shard that has none."""
    with conn.transaction():
        conn.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        if not scalar(conn, "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'shardwright')"):
            return None
        directory = read_directory(conn)
        [server] = conn.cursor(row_factory=dict_row).execute(load_sql("read_server"))
        return Ledger(**vars(directory), moves=read_moves(conn), links=read_links(conn), **server)


def read_directory(conn: Connection) -> Directory:
    return parse_directory(scalar(conn, READ_DIRECTORY))


def read_moves(conn: Connection) -> dict[str, Move]:
    return {
        move.id: move for move in conn.cursor(row_factory=class_row(Move)).execute(load_sql("read_moves"))
    }


def read_links(conn: Connection) -> dict[str, LinkEnd]:
    return {
        end.id: end for end in conn.cursor(row_factory=class_row(LinkEnd)).execute(load_sql("read_links"))
    }
