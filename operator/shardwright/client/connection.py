"""psycopg's connections, kept from leaving their bucket. All use of psycopg's internals is in this file."""

from dataclasses import dataclass
from time import monotonic
from typing import Any

import psycopg
from psycopg import generators, sql
from psycopg._connection_base import BaseConnection
from psycopg._preparing import PrepareManager
from psycopg.abc import PQGen
from psycopg.pq import ExecStatus, TransactionStatus

from shardwright.client.errors import TransactionEndedError
from shardwright.routing.runtime import settle

ANSWER_TIMEOUT = 5.0
"""Seconds that a server gets to answer one of the client's own statements, except COMMIT."""

# A temporary table would shadow the next bucket's table of the same name. A prepared statement would fail
# on a bucket that is at another step of a migration, and is planned anew for each search_path anyway.
_DISCARD = (
    "RESET ALL; RESET ROLE; CLOSE ALL; UNLISTEN *; DEALLOCATE ALL; DISCARD TEMP; "
    "SELECT pg_catalog.pg_advisory_unlock_all()"
)
_RESTORE_SETTINGS = """
    SELECT string_agg(format(', pg_catalog.set_config(%L, %L, false)', name, setting), '')
    FROM (SELECT name, setting FROM pg_settings WHERE source = 'session'
        UNION ALL SELECT 'role', current_setting('role')) s"""
_ATTRIBUTES = ("row_factory", "cursor_factory", "server_cursor_factory", "prepare_threshold", "prepared_max")


class NoAnswerError(psycopg.OperationalError):
    """The server was silent for too long, and the connection has been closed."""


@dataclass(frozen=True)
class _Baseline:
    """The session as it was once configured, which is how every transaction finds it."""

    reset: str
    attributes: dict[str, Any]


class _Guarded(BaseConnection[Any]):
    _baseline: _Baseline | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.opened_at = monotonic()

    @property
    def status(self) -> int:
        return self.pgconn.transaction_status

    def _start_query(self) -> PQGen[None]:
        """psycopg calls this before each of a cursor's statements."""
        self._require_transaction()
        return super()._start_query()

    def _get_tx_start_command(self) -> bytes:
        """And this when `conn.transaction()` would begin a transaction, not a savepoint."""
        self._require_transaction()
        return super()._get_tx_start_command()

    def _require_transaction(self) -> None:
        if self._baseline and self.status == TransactionStatus.IDLE:
            raise TransactionEndedError(
                "this connection's transaction is over, so it is in no bucket: use it only inside its block, "
                "and send no COMMIT or ROLLBACK there"
            )

    def _refuse_ending(self, method: str) -> None:
        if self._baseline:
            raise psycopg.ProgrammingError(
                f"{method}() would leave the bucket: the transaction commits when its block ends, and rolls "
                "back if the block raises, for example psycopg.Rollback"
            )

    def reset_session(self) -> str:
        """Resets the client's side of the session, and returns the SQL that must reset the server's."""
        if not self._baseline:
            return ""
        self._prepared = PrepareManager()
        for name, value in self._baseline.attributes.items():
            setattr(self, name, value)
        return self._baseline.reset


class ShardConnection(_Guarded, psycopg.Connection[Any]):
    def commit(self) -> None:
        self._refuse_ending("commit")
        super().commit()

    def rollback(self) -> None:
        self._refuse_ending("rollback")
        super().rollback()


class AsyncShardConnection(_Guarded, psycopg.AsyncConnection[Any]):
    async def commit(self) -> None:
        self._refuse_ending("commit")
        await super().commit()

    async def rollback(self) -> None:
        self._refuse_ending("rollback")
        await super().rollback()


AnyConnection = ShardConnection | AsyncShardConnection


async def send(conn: AnyConnection, script: str, seconds: float | None = ANSWER_TIMEOUT) -> str | None:
    """Runs statements in one round trip, apart from the application's cursors and adapters.

    Returns the first value of the last result that has one, as text.
    """
    encoding = conn.info.encoding
    conn.pgconn.send_query(script.encode(encoding))
    try:
        results: Any = await settle(conn.wait(generators.execute(conn.pgconn), timeout=seconds))
    except psycopg.errors._WaitTimeout:
        await settle(conn.close())
        raise NoAnswerError(f"no answer within {seconds:.2g} s") from None
    value = None
    for result in results:
        if result.status == ExecStatus.FATAL_ERROR:
            raise psycopg.errors.error_from_result(result, encoding)
        if result.ntuples:
            value = result.get_value(0, 0)
    return None if value is None else value.decode(encoding)


async def query_alone(conn: AnyConnection, query: sql.Composable) -> str | None:
    """Runs a query and commits it in one message, whatever the session's default kind of transaction."""
    begin = "BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE"
    return await send(conn, f"{conn.reset_session()}{begin}; {query.as_string()}; COMMIT")


async def seal(conn: AnyConnection) -> None:
    """Ends a connection's set-up. From here on it runs the application's SQL only inside a bucket."""
    restore = await send(conn, _RESTORE_SETTINGS)
    conn._baseline = _Baseline(
        reset=f"BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE; {_DISCARD}{restore}; COMMIT; ",
        attributes={name: getattr(conn, name) for name in _ATTRIBUTES},
    )
