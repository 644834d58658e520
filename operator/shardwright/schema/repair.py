"""What brings a bucket that took a step to where the corrected step would have brought it.

Indexes, constraints, defaults and comments hold no data, so they can be dropped and made again. Tables,
columns and sequences cannot, so a correction must leave them alike.
"""

from typing import NamedTuple

from shardwright.ledger.connection import Connection
from shardwright.ledger.sqlfiles import load_sql
from shardwright.schema.errors import SchemaError, StatementError, describe
from shardwright.schema.execute import as_author, run
from shardwright.schema.guards import Bucket
from shardwright.schema.model import Statement, Step


class Part(NamedTuple):
    rank: int
    """Parts depend only on those of lower rank."""
    make: str
    unmake: str | None
    """None for a part that holds data, whose `make` merely describes it."""


def find_repair(conn: Connection, bucket: Bucket, taken: Step, corrected: Step) -> tuple[Statement, ...]:
    """Works it out, and proves it, in a scratch bucket that has neither step and is left as it is."""
    with conn.transaction(force_rollback=True):
        run(conn, corrected.file, corrected.statements, bucket)
        wanted = _shape(conn, bucket)
    with conn.transaction(force_rollback=True):
        run(conn, taken.file, taken.statements, bucket)
        present = _shape(conn, bucket)
        _require_none(taken, {part for part in present ^ wanted if part.unmake is None})
        try:
            drops = tuple(Statement(0, str(part.unmake)) for part in sorted(present - wanted, reverse=True))
            run(conn, taken.file, drops, bucket)
            makes = tuple(Statement(0, part.make) for part in sorted(wanted - _shape(conn, bucket)))
            run(conn, taken.file, makes, bucket)
        except StatementError as error:
            raise _beyond_repair(taken, describe(error.cause)) from error
        _require_none(taken, _shape(conn, bucket) ^ wanted)
    return drops + makes


def _shape(conn: Connection, bucket: Bucket) -> set[Part]:
    query = load_sql("shape", "shardwright.schema")
    relations = conn.execute("SELECT oid FROM shardwright.relations(%s)", [bucket.id]).fetchall()
    with as_author(conn, bucket):  # whose search path keeps the bucket's name out of the definitions
        return {Part(*row) for row in conn.execute(query, {"relations": [oid for (oid,) in relations]})}


def _require_none(taken: Step, differences: set[Part]) -> None:
    if differences:
        raise _beyond_repair(taken, f"the two differ in {min(differences).make}.")


def _beyond_repair(taken: Step, cause: str) -> SchemaError:
    return SchemaError(
        f"{taken.file} was begun in its earlier form, and buckets that took that cannot be brought to the new "
        f"one: {cause} Keep its tables, columns, types and sequences as they were, and change those in a new "
        "file. Its indexes, constraints, NOT NULL, defaults and USING clauses may be corrected."
    )
