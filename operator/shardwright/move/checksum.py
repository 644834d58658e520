"""A sum over a table's rows that depends on their content alone."""

from collections.abc import Callable

from psycopg import sql

from shardwright.ledger.connection import Connection
from shardwright.move.catalog import Table

_PAGE = 8192

# Each row is hashed as text, under the fixed settings of an admin connection. Binary forms hold type OIDs.
_SUM = sql.SQL(
    """SELECT count(*), coalesce(sum(hashtextextended((t.*)::text COLLATE "C", 0)), 0) FROM ONLY {} t
    WHERE t.ctid >= {}::tid AND t.ctid < {}::tid"""
)


def checksum(
    conn: Connection, table: Table, slice_bytes: int, before_slice: Callable[[int], None]
) -> tuple[int, int]:
    """The count and sum of the rows in the connection's snapshot, which must be older than `table`.

    The table is read in slices, so that reading can be paced.
    """
    step = max(1, slice_bytes // _PAGE)
    rows = total = 0
    for page in range(0, table.pages, step):
        before_slice(table.bytes * min(step, table.pages - page) // table.pages)
        [(count, part)] = conn.execute(_SUM.format(sql.SQL(table.name), f"({page},0)", f"({page + step},0)"))
        rows, total = rows + count, total + int(part)
    return rows, total
