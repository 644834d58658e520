"""A sum over a table's rows that depends on their content alone."""

from collections.abc import Callable

from psycopg import sql

from shardwright.ledger.connection import Connection
from shardwright.move.catalog import Table

# The array is there only because PostgreSQL 15 has no other way to a 64-bit hash of a bytea.
_SUM = sql.SQL(
    """SELECT count(*), coalesce(sum(hash_array_extended(ARRAY[record_send({})], 0)), 0) FROM ONLY {} t
    WHERE t.ctid >= {}::tid AND t.ctid < {}::tid"""
)


def _portable_row(table: Table) -> sql.Composed:
    """Binary forms are twice as quick to make, but some hold type OIDs. Those columns go as text, which an
    admin connection writes under fixed settings."""
    plain, other = (
        [sql.Identifier("t", name) for name in names] for names in (table.plain_columns, table.other_columns)
    )
    as_text = [sql.SQL("ROW({})::text").format(sql.SQL(", ").join(other))] if other else []
    return sql.SQL("ROW({})").format(sql.SQL(", ").join([*plain, *as_text]))


def checksum(
    conn: Connection, table: Table, slice_bytes: int, before_slice: Callable[[int], None]
) -> tuple[int, int]:
    """The count and sum of the rows in the connection's snapshot, which must be older than `table`.

    The table is read in slices, so that reading can be paced.
    """
    step = table.pages_for(slice_bytes)
    rows = total = 0
    for page in range(0, table.pages, step):
        before_slice(table.bytes * min(step, table.pages - page) // table.pages)
        [(count, part)] = conn.execute(
            _SUM.format(_portable_row(table), sql.SQL(table.name), f"({page},0)", f"({page + step},0)")
        )
        rows, total = rows + count, total + int(part)
    return rows, total
