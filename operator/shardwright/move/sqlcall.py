"""Shorthands for the SQL that this package sends."""

from collections.abc import Callable
from typing import Any

import psycopg
from psycopg import generators, pq, sql

from shardwright.ledger.connection import Connection
from shardwright.ledger.sqlfiles import load_sql


def query(name: str) -> sql.SQL:
    return load_sql(name, __package__)


def run(conn: Connection, statements: str | sql.SQL, *values: object, **named: object) -> Any:
    """Sends statements in one round trip, and gives the first column of the last row returned."""
    cursor = psycopg.ClientCursor(conn).execute(statements, values or named or None)
    rows = [row for result in cursor.results() if result.description for row in result]
    return rows[-1][0] if rows else None


def send(conn: Connection, statements: str, *values: object) -> Callable[[], None]:
    """Starts statements, and gives the function that waits for them. Call that before using `conn` again."""
    conn.pgconn.send_query(psycopg.ClientCursor(conn).mogrify(statements, values).encode())

    def finish() -> None:
        for result in conn.wait(generators.execute(conn.pgconn)):
            if result.status == pq.ExecStatus.FATAL_ERROR:
                raise psycopg.errors.error_from_result(result)

    return finish


def run_on(conn: Connection, statements: str, *names: str) -> None:
    """Sends statements whose placeholders are identifiers."""
    conn.execute(sql.SQL(statements).format(*map(sql.Identifier, names)))


def pretty_bytes(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.0f} {unit}" if count >= 10 or unit == "bytes" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"
