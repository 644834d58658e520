"""Reading and writing `shardwright.steps`."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from psycopg.types.json import Jsonb

from shardwright.ledger.connection import Connection, scalar
from shardwright.schema.errors import SchemaError
from shardwright.schema.model import Statement, Step
from shardwright.schema.tokens import same_statement


def overtaken() -> SchemaError:
    return SchemaError("The ledger changed under this migration. It will be tried again.", transient=True)


def count_steps(conn: Connection) -> int:
    return int(scalar(conn, "SELECT count(*) FROM shardwright.steps"))


def hold_steps(conn: Connection) -> int:
    """Counts the steps, and lets nobody else add one until the transaction ends."""
    conn.execute("LOCK shardwright.steps IN EXCLUSIVE MODE")
    return count_steps(conn)


def read_steps(conn: Connection, first: int = 1) -> list[Step]:
    rows = conn.execute(
        """SELECT number, file, scope, statements, ends_file, repairs FROM shardwright.steps
        WHERE number >= %s ORDER BY number""",
        [first],
    )
    return [
        Step(number, file, scope, _load(statements), ends, {int(n): _load(s) for n, s in repairs.items()})
        for number, file, scope, statements, ends, repairs in rows
    ]


def _load(statements: Iterable[Any]) -> tuple[Statement, ...]:
    return tuple(Statement(each["line"], each["sql"]) for each in statements)


def add_step(conn: Connection, step: Step) -> bool:
    """The compare-and-set, in the caller's transaction. False if this very step is there already."""
    count = hold_steps(conn)
    if count >= step.number and _alike(read_steps(conn, step.number)[0], step):
        return False
    if count != step.number - 1:
        raise overtaken()
    row = asdict(step)
    conn.execute(
        """INSERT INTO shardwright.steps (number, file, scope, statements, ends_file, repairs)
        VALUES (%(number)s, %(file)s, %(scope)s, %(statements)s, %(ends_file)s, %(repairs)s)""",
        row | {"statements": Jsonb(row["statements"]), "repairs": Jsonb(row["repairs"])},
    )
    return True


def _alike(one: Step, other: Step) -> bool:
    outlines = [(s.file, s.scope, s.ends_file, s.repairs, len(s.statements)) for s in (one, other)]
    return outlines[0] == outlines[1] and all(
        same_statement(a.sql, b.sql) for a, b in zip(one.statements, other.statements, strict=True)
    )
