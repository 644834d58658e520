"""Filling the empty copies: rows by COPY under the slot's snapshot, then indexes, constraints and statistics."""

import select
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import psycopg
from psycopg import pq, sql

from shardwright.ledger.connection import Connection
from shardwright.move.catalog import Table
from shardwright.move.dump import Blueprint
from shardwright.move.link import Link
from shardwright.move.progress import Progress
from shardwright.move.sessions import Sessions
from shardwright.move.sqlcall import query, run

_BATCH = 256 * 1024
_MOST_NUDGES = 120
"""After that many, a slot is stuck for a reason of its own."""


def adopt_snapshot(sessions: Sessions, snapshot: str) -> None:
    for worker in sessions.source.workers:
        run(worker, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT %s", snapshot)


@dataclass(frozen=True)
class Piece:
    """What one transaction copies: a table, or some of its pages."""

    table: Table
    bytes: int
    pages: range | None = None


def cut_into_pieces(tables: Sequence[Table], wal_limit: int | None) -> Iterator[Piece]:
    """An open transaction pins WAL in every logical slot of the target, so none may come near the limit."""
    for table in tables:
        if wal_limit is None or table.bytes <= wal_limit // 16 or not table.pages:
            yield Piece(table, table.bytes)
            continue
        step = table.pages_for(wal_limit // 32)
        for first in range(0, table.pages, step):
            end = min(first + step, table.pages)
            yield Piece(
                table,
                table.bytes * end // table.pages - table.bytes * first // table.pages,
                range(first, end),
            )


def copy_rows(sessions: Sessions, progress: Progress, link: Link, tables: Sequence[Table]) -> None:
    """`tables` must have been listed after the snapshot was taken."""

    def copy(worker: int, piece: Piece) -> None:
        source, target = sessions.source.workers[worker], sessions.target.workers[worker]
        _let_slots_catch_up(sessions, target)
        source.execute("SAVEPOINT piece")
        _copy_piece(source, target, progress, link, piece)
        source.execute(
            "ROLLBACK TO piece; RELEASE piece"
        )  # gives up the table's lock, and keeps the snapshot

    [(_, wal_limit)] = sessions.target.main.execute(query("slot_pressure"))
    sessions.spread(copy, cut_into_pieces(tables, wal_limit))
    for worker in sessions.source.workers:
        worker.execute("COMMIT")


def _let_slots_catch_up(sessions: Sessions, target: Connection) -> None:
    """Keeps a copy's WAL from costing the target its standby, or other moves their way back."""
    # A logical slot lets go of WAL only on reading a record of the running transactions.
    nudge = "SELECT pg_log_standby_snapshot()" if target.info.server_version >= 160000 else "CHECKPOINT"
    for _ in range(_MOST_NUDGES):
        [(retained, limit)] = target.execute(query("slot_pressure"))
        if limit is None or retained < limit // 4:
            return
        target.execute(nudge)
        sessions.sleep(0.25)


def _copy_piece(source: Connection, target: Connection, progress: Progress, link: Link, piece: Piece) -> None:
    table, pages = piece.table, piece.pages
    name, columns = sql.SQL(table.name), sql.SQL(table.columns or "")
    whole = sql.SQL("{} ({})" if table.columns else "{}").format(name, columns)
    rows = whole
    if pages:
        some = sql.SQL("(SELECT {} FROM ONLY {} WHERE ctid >= {}::tid AND ctid < {}::tid)")
        rows = some.format(columns, name, f"({pages.start},0)", f"({pages.stop},0)")
    form = sql.SQL("binary" if table.binary else "text")
    unreported = piece.bytes
    with target.transaction():
        run(target, "SELECT shardwright.hold_link(%s, 'copying')", link.id)
        if not pages:
            # Frozen rows are not written a second time by the first scan, and FREEZE needs a table this new.
            target.execute(sql.SQL("TRUNCATE ONLY {}").format(name))
        into = sql.SQL("COPY {} FROM STDIN (FORMAT {}, FREEZE {})").format(whole, form, not pages)
        with target.cursor().copy(into) as sink:
            for batch in _batches(source, sql.SQL("COPY {} TO STDOUT (FORMAT {})").format(rows, form)):
                progress.wait_while_paused()
                progress.pace(len(batch))
                sink.write(batch)
                _flush(target)
                progress.add_copied(counted := min(len(batch), unreported))
                unreported -= counted
    progress.add_copied(unreported)


def _batches(conn: Connection, statement: sql.Composed) -> Iterator[bytearray]:
    """COPY's output. It comes a row at a time, and psycopg's own loop costs more per row than the server."""
    pgconn = conn.pgconn
    _expect(pgconn.exec_(statement.as_bytes(conn)), pq.ExecStatus.COPY_OUT)
    take = pgconn.get_copy_data
    batch = bytearray()
    while True:
        size, row = take(1)
        if 0 < size < _BATCH:
            batch += row
            if len(batch) >= _BATCH:
                yield batch
                batch = bytearray()
        elif size == 0:
            select.select([pgconn.socket], [], [])
            pgconn.consume_input()
        elif size > 0:  # a large row is passed on in parts, so that it is not held again
            yield batch
            batch = bytearray()
            yield from (bytearray(row[at : at + _BATCH]) for at in range(0, size, _BATCH))
            del row
        else:
            break
    while result := pgconn.get_result():
        _expect(result, pq.ExecStatus.COMMAND_OK)
    yield batch


def _flush(conn: Connection) -> None:
    """Without this, libpq would buffer a whole table in memory for a slow target."""
    while conn.pgconn.flush():
        readable, _, _ = select.select([conn.pgconn.socket], [conn.pgconn.socket], [])
        if readable:
            conn.pgconn.consume_input()


def _expect(result: pq.abc.PGresult, status: pq.ExecStatus) -> None:
    if result.status != status:
        raise psycopg.errors.error_from_result(result)


def build_indexes(sessions: Sessions, link: Link, blueprint: Blueprint, tables: Sequence[Table]) -> None:
    def build(worker: int, statements: Sequence[bytes]) -> None:
        conn = sessions.target.workers[worker]
        _let_slots_catch_up(sessions, conn)
        with conn.transaction():
            # Only autovacuum can be in the way, and it yields once a waiter has checked for deadlock.
            run(
                conn,
                "SET LOCAL deadlock_timeout = '20ms'; SELECT shardwright.hold_link(%s, 'copying')",
                link.id,
            )
            conn.execute(b";".join(statements))

    def build_each(worker: int, statements: Sequence[bytes]) -> None:
        for statement in statements:
            build(worker, [statement])

    if len(blueprint.indexes) >= sessions.limits.workers:
        # With every worker busy, the server's own helpers would only split the sort memory, and spill.
        for conn in sessions.target.workers:
            conn.execute("SET max_parallel_maintenance_workers = 0")
    sessions.spread(build_each, blueprint.indexes)
    build(0, blueprint.after_indexes)
    partitioned = """SELECT c.oid::regclass::text FROM shardwright.buckets b, shardwright.relations(b.id) c
        WHERE b.link = %s AND c.relkind = 'p' AND NOT c.relispartition"""
    parents = [name for (name,) in sessions.target.main.execute(partitioned, [link.id])]
    for names in ([table.name for table in tables], parents):
        sessions.spread(build, [[f"ANALYZE {name}".encode()] for name in names])
