"""One transaction, from the gate to a truthful account of how it ended."""

from contextlib import suppress
from dataclasses import dataclass

import psycopg
from psycopg.errors import Diagnostic
from psycopg.pq import TransactionStatus

from shardwright.client.connection import ANSWER_TIMEOUT, AnyConnection, NoAnswerError, send
from shardwright.client.errors import (
    CommitUnknownError,
    ConnectionLostError,
    RolledBackError,
    TransactionEndedError,
)
from shardwright.client.pools import ShardPool

# Without the check, a backend whose client has given up would go on waiting at the gate.
_ENTER = "SET LOCAL client_connection_check_interval = '1s'; SELECT shardwright.enter({bucket:d})"
# A cancelled wait for the standby is reported only by a warning, so warnings must not be muted.
_COMMIT = "SET LOCAL client_min_messages = warning; COMMIT"
# Connection trouble, "completion unknown", shutdown, I/O errors and internal errors.
_LEAVE_OUTCOME_OPEN = ("08", "40003", "57P", "58", "XX")


@dataclass
class Transaction:
    pool: ShardPool
    conn: AnyConnection
    bucket: int
    read_only: bool

    @property
    def _name(self) -> str:
        return f"the transaction in bucket {self.bucket} on {self.pool.shard.name}"

    async def enter(self, begin: str, seconds: float) -> None:
        """Passes the gate, or gives the connection back and raises."""
        script = f"{self.conn.reset_session()}{begin}; {_ENTER.format(bucket=self.bucket)}"
        try:
            await send(self.conn, script, min(seconds, ANSWER_TIMEOUT))
        except BaseException as error:
            await self.pool.give_back(self.conn)
            if isinstance(error, NoAnswerError) and seconds >= ANSWER_TIMEOUT:
                await self.pool.distrust_peers_of(self.conn)
            raise

    async def abandon(self, error: BaseException) -> bool:
        """Rolls back after the block raised. True if the error has thereby been dealt with."""
        lost, ended = self.conn.broken, self.conn.status == TransactionStatus.IDLE
        await self.pool.give_back(self.conn)
        if ended and isinstance(error, psycopg.Rollback):
            raise self._ended() from error
        if lost and isinstance(error, psycopg.Error):
            raise self._lost() from error
        return isinstance(error, psycopg.Rollback)

    async def commit(self) -> None:
        try:
            self._check_committable()
            await self._commit()
        finally:
            await self.pool.give_back(self.conn)

    def _check_committable(self) -> None:
        if self.conn.status == TransactionStatus.IDLE:
            raise self._ended()
        # A hang-up that has already arrived makes a certain rollback of what would be an unknown outcome.
        # The first read may bring only the server's last words.
        with suppress(psycopg.OperationalError):
            self.conn.pgconn.consume_input()
            self.conn.pgconn.consume_input()
        if self.conn.broken:
            raise self._lost()
        if self.conn.status == TransactionStatus.INERROR:
            raise RolledBackError(
                f"{self._name} was rolled back, because a statement failed and the block went on: let the "
                "error out, or put the statement in `with conn.transaction():` to carry on without it"
            )
        if self.conn.status != TransactionStatus.INTRANS:
            raise RolledBackError(
                f"{self._name} was rolled back, because the block closed its connection or left a statement "
                "running: finish every stream() and copy(), and leave the connection open"
            )

    async def _commit(self) -> None:
        notices_from: list[str | None] = []

        def note(notice: Diagnostic) -> None:
            notices_from.append(notice.source_function)

        self.conn.add_notice_handler(note)
        try:
            await send(self.conn, _COMMIT, seconds=None)
        except psycopg.Error as error:
            if not self.conn.closed and is_refusal(error.sqlstate, error.diag.severity_nonlocalized):
                raise
            if self.read_only:
                raise self._lost() from error
            raise self._unknown("COMMIT got no clear answer") from error
        except BaseException as interruption:
            interruption.add_note(str(self._unknown("COMMIT was interrupted")))
            raise
        finally:
            self.conn.remove_notice_handler(note)
        if "SyncRepWaitForLSN" in notices_from:
            raise self._unknown("its wait for the standby was cancelled, so a failover could still undo it")

    def _lost(self) -> ConnectionLostError:
        return ConnectionLostError(f"{self._name} lost its connection and changed nothing: run it again")

    def _unknown(self, why: str) -> CommitUnknownError:
        return CommitUnknownError(
            f"the outcome of {self._name} is unknown ({why}): look for its effects before running it again"
        )

    def _ended(self) -> TransactionEndedError:
        return TransactionEndedError(
            f"{self._name} was ended by a COMMIT or ROLLBACK in the block's own SQL: remove that statement"
        )


def is_refusal(sqlstate: str | None, severity: str | None) -> bool:
    """Whether this answer to COMMIT proves a rollback, as a deferred constraint's error does."""
    return severity == "ERROR" and sqlstate is not None and not sqlstate.startswith(_LEAVE_OUTCOME_OPEN)
