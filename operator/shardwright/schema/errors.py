"""Saying what went wrong, where, and what to do next."""

from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from shardwright.ledger.errors import MOVED
from shardwright.schema.model import Migrated, Statement, place

# Lost connections, deadlocks, shutdowns, a demoted primary, a full server, a move's refusal, a lock timeout.
_PASSING = ("08", "40", "57", "25006", "25P03", "53100", "53300", "55006", "55P03", MOVED)


class SchemaError(Exception):
    """`str()` is the whole message. If `transient`, trying again later may be all that is needed."""

    def __init__(self, message: str, *, transient: bool = False) -> None:
        super().__init__(message)
        self.transient = transient
        self.done = Migrated()
        """What `migrate` had finished before it failed."""


class StatementError(Exception):
    """PostgreSQL rejected a statement of a file. Whoever ran it knows what that leaves behind."""

    def __init__(self, file: str, statement: Statement | None, cause: psycopg.Error) -> None:
        line = statement.line if statement else None
        if statement and line and cause.diag.statement_position:
            line += statement.sql.count("\n", 0, int(cause.diag.statement_position) - 1)
        self.place = place(file, line)
        self.cause = cause

    def explain(self, where: str, next_step: str) -> SchemaError:
        transient = is_transient(self.cause)
        ending = "It will be tried again." if transient else next_step
        return SchemaError(f"{self.place}, {where}: {describe(self.cause)} {ending}", transient=transient)


def refusal(file: str, line: int | None, reason: str) -> SchemaError:
    return SchemaError(f"{place(file, line)}: {reason}")


def is_transient(error: psycopg.Error) -> bool:
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError)
    return error.sqlstate.startswith(_PASSING)


def describe(error: psycopg.Error) -> str:
    parts = (error.diag.message_primary or str(error), error.diag.message_detail, error.diag.message_hint)
    return " ".join(" ".join(part.split())[:400].rstrip(".") + "." for part in parts if part)


@contextmanager
def talking_to(shard: str) -> Iterator[None]:
    """Reports a failure that is no file's doing."""
    try:
        yield
    except psycopg.Error as error:
        message = f"Cannot work on the schema of {shard}: {describe(error)}"
        raise SchemaError(message, transient=is_transient(error)) from error
