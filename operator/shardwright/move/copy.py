"""Filling the empty copies: rows by COPY under the slot's snapshot, then indexes, constraints and statistics."""

import select
from collections.abc import Iterator, Sequence

import psycopg
from psycopg import pq, sql

from shardwright.ledger.connection import Connection
from shardwright.move.catalog import Table
from shardwright.move.dump import Blueprint
from shardwright.move.link import Link
from shardwright.move.progress import Progress
from shardwright.move.sessions import Sessions
from shardwright.move.sqlcall import run

_BATCH = 256 * 1024


def adopt_snapshot(sessions: Sessions, snapshot: str) -> None:
    for worker in sessions.source.workers:
        run(worker, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT %s", snapshot)


def copy_rows(sessions: Sessions, progress: Progress, link: Link, tables: Sequence[Table]) -> None:
    def copy(worker: int, table: Table) -> None:
        _copy_table(sessions.source.workers[worker], sessions.target.workers[worker], progress, link, table)

    sessions.spread(copy, tables)
    for worker in sessions.source.workers:
        worker.execute("COMMIT")


def _copy_table(source: Connection, target: Connection, progress: Progress, link: Link, table: Table) -> None:
    name = sql.SQL(table.name)
    columns = sql.SQL(f"({table.columns})" if table.columns else "")
    form = sql.SQL("binary" if table.binary else "text")
    unreported = table.bytes
    with target.transaction():
        run(target, "SELECT shardwright.hold_link(%s, 'copying')", link.id)
        # Frozen rows are not written a second time by the first scan, and FREEZE needs a table this new.
        target.execute(sql.SQL("TRUNCATE ONLY {}").format(name))
        into = sql.SQL("COPY {} {} FROM STDIN (FORMAT {}, FREEZE)").format(name, columns, form)
        with target.cursor().copy(into) as sink:
            for batch in _batches(
                source, sql.SQL("COPY {} {} TO STDOUT (FORMAT {})").format(name, columns, form)
            ):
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
        if size > 0:
            batch += row
            if len(batch) >= _BATCH:
                yield batch
                batch = bytearray()
        elif size == 0:
            select.select([pgconn.socket], [], [])
            pgconn.consume_input()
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
        with conn.transaction():
            # Only autovacuum can be in the way, and it yields once a waiter has checked for deadlock.
            run(
                conn,
                "SET LOCAL deadlock_timeout = '20ms'; SELECT shardwright.hold_link(%s, 'copying')",
                link.id,
            )
            conn.execute(b";".join(statements))

    sessions.spread(build, blueprint.indexes)
    build(0, blueprint.after_indexes)
    partitioned = """SELECT c.oid::regclass::text FROM shardwright.buckets b, shardwright.relations(b.id) c
        WHERE b.link = %s AND c.relkind = 'p' AND NOT c.relispartition"""
    parents = [name for (name,) in sessions.target.main.execute(partitioned, [link.id])]
    for names in ([table.name for table in tables], parents):
        sessions.spread(build, [[f"ANALYZE {name}".encode()] for name in names])
