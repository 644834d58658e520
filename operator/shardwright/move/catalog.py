"""What a server's catalog says about buckets: their tables, their definitions, and whether they can travel."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import psycopg
from psycopg import sql
from psycopg.rows import class_row

from shardwright.ledger.connection import Connection
from shardwright.move.errors import LockedOut, Unmovable, describe
from shardwright.move.sqlcall import pretty_bytes, query

_LARGEST_WITH_LOOKALIKES = 64_000_000
"""Such a table is checked once more while its bucket is shut, which lengthens the pause."""

Definitions = Mapping[str, tuple[str, str]]
"""Each object's shape and wording, by name."""


@dataclass(frozen=True)
class Table:
    bucket: int
    name: str
    """Qualified and quoted by the server, as is `columns`, the list for COPY."""
    bytes: int
    bytes_with_indexes: int
    pages: int
    columns: str | None
    binary: bool
    forces_row_security: bool
    plain_columns: list[str]
    """Unquoted. Their binary form is the same on every server."""
    other_columns: list[str]

    def pages_for(self, count: int) -> int:
        """How many of its pages hold about this many bytes, counting values that are stored out of line."""
        return max(1, self.pages * count // max(1, self.bytes))


@dataclass(frozen=True)
class WeakIdentity:
    name: str
    wanted: str | None
    own: str
    bytes: int
    has_lookalikes: bool
    compares_whole_rows: bool
    has_generated_identity: bool


def tables(conn: Connection, buckets: Sequence[int]) -> list[Table]:
    return (
        conn.cursor(row_factory=class_row(Table))
        .execute(query("tables"), {"buckets": list(buckets)})
        .fetchall()
    )


def weak_identities(conn: Connection, buckets: Sequence[int]) -> list[WeakIdentity]:
    cursor = conn.cursor(row_factory=class_row(WeakIdentity))
    return cursor.execute(query("identities"), {"buckets": list(buckets)}).fetchall()


def require_movable(conn: Connection, buckets: Sequence[int]) -> None:
    found = [text for (text,) in conn.execute(query("obstacles"), {"buckets": list(buckets)})]
    for table in weak_identities(conn, buckets):
        if table.has_generated_identity:
            found.append(f"{table.name} has a generated column and no usable key: add a primary key")
        elif table.compares_whole_rows and (problem := _incomparable(conn, table.name)):
            found.append(
                f"{table.name} has no usable key, and {problem}: add a primary key that is not deferrable"
            )
        elif table.has_lookalikes and table.bytes > _LARGEST_WITH_LOOKALIKES:
            found.append(
                f"{table.name} has no key, and rows that a stream could confuse, such as 1.0 and 1.00, and is "
                f"over {pretty_bytes(_LARGEST_WITH_LOOKALIKES)}: add a primary key"
            )
    if found:
        # Buckets share one schema, so the same obstacle is usually in all of them.
        distinct = list({text.split(".", 1)[-1]: text for text in reversed(found)}.values())[::-1]
        more = f"; and {len(distinct) - 5} more" if len(distinct) > 5 else ""
        raise Unmovable(f"These cannot be moved: {'; '.join(distinct[:5])}{more}")


def _incomparable(conn: Connection, table: str) -> str | None:
    try:
        with conn.transaction():
            conn.execute(sql.SQL("EXPLAIN SELECT DISTINCT 1, * FROM ONLY {}").format(sql.SQL(table)))
    except psycopg.errors.UndefinedFunction as error:
        return f"PostgreSQL {describe(error)}"
    return None


def shared_objects(conn: Connection) -> set[str]:
    return {text for (text,) in conn.execute(query("shared_objects"))}


def size(conn: Connection, buckets: Sequence[int]) -> int:
    return sum(table.bytes_with_indexes for table in tables(conn, buckets))


def require_same_types(source: Connection, target: Connection, target_name: str) -> None:
    if missing := sorted(shared_objects(source) - shared_objects(target)):
        raise Unmovable(
            f"{target_name} lacks {'; '.join(missing[:5])}. Create it there, as on the other shards"
        )


def require_room(target: Connection, target_name: str, incoming: int) -> int:
    """Gives the bytes of data that the target will hold."""
    [(capacity, data, wal, wal_to_come)] = target.execute(query("room"))
    needed = incoming + min(incoming, wal_to_come)
    if capacity is not None and data + wal + needed > 0.95 * capacity:
        raise Unmovable(
            f"{target_name} has no room: the buckets need {pretty_bytes(needed)} with their WAL, and "
            f"{pretty_bytes(data + wal)} of its {pretty_bytes(capacity)} are taken. Use more shards"
        )
    return int(data + incoming)


def definitions(conn: Connection, bucket: int) -> Definitions:
    return {
        name: (shape, wording)
        for name, shape, wording in conn.execute(query("definitions"), {"bucket": bucket})
    }


def digest(objects: Definitions) -> str:
    return hashlib.sha256(repr(sorted(objects.items())).encode()).hexdigest()


def first_difference(ours: Definitions, theirs: Definitions) -> str | None:
    """The name of an object that is missing on one side, or has another shape."""
    shapes = [{(name, shape) for name, (shape, _) in side.items()} for side in (ours, theirs)]
    return min((name for name, _ in shapes[0] ^ shapes[1]), default=None)


def blocked_by_oldest(conn: Connection, waiting_for: str, bucket: int | None = None) -> LockedOut:
    """Names the transaction that most likely made a lock wait give up."""
    row = conn.execute(query("blocker"), {"bucket": bucket}).fetchone()
    if row is None:
        return LockedOut(f"{waiting_for} waits for a gap between transactions")
    pid, age, who = row
    holder = f"pid {pid}" if pid else "a prepared transaction"
    return LockedOut(f"{waiting_for} waits for {holder} ({who}), open for {age:.0f} s", culprit=holder)
