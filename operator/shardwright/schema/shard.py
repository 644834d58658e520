"""Taking steps on one shard: on trial, and for good."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from psycopg import errors, sql

from shardwright.ledger.connection import Connection, scalar
from shardwright.ledger.directory import READ_DIRECTORY, Directory, parse_directory
from shardwright.schema.errors import SchemaError, StatementError
from shardwright.schema.execute import run
from shardwright.schema.guards import Bucket
from shardwright.schema.model import Step
from shardwright.schema.plan import in_force
from shardwright.schema.record import add_step, count_steps, hold_steps, overtaken

T = TypeVar("T")

_LOCK_ATTEMPTS = 3

# A new enum value cannot be used before it is committed, nor a type dropped while other buckets use it.
_ONLY_ON_TRIAL = (errors.UnsafeNewEnumValueUsage, errors.DependentObjectsStillExist)

_HOLDING_ROWS = """SELECT id FROM shardwright.buckets b WHERE state = 'active' AND EXISTS (
    SELECT FROM shardwright.relations(b.id) c WHERE c.relkind = 'r' AND pg_relation_size(c.oid) > 0)"""


class ShardSession:
    def __init__(self, name: str, conn: Connection) -> None:
        self.name = name
        self.conn = conn

    def directory(self) -> Directory:
        return parse_directory(scalar(self.conn, READ_DIRECTORY))

    def _buckets(self) -> list[tuple[Bucket, int]]:
        """Those that this shard owns, each with the last step that it took."""
        directory = self.directory()
        rows = [row for row in directory.buckets.values() if row.state == "active"]
        return [(Bucket(row.id, directory.key, row.rule), row.schema_steps) for row in rows]

    def try_out(self, steps: Sequence[Step]) -> bool:
        """Runs steps that are not yet recorded in each bucket that holds rows, and rolls them back.

        False if only the first of them is sure to have been tried.
        """
        holding_rows = {bucket for (bucket,) in self.conn.execute(_HOLDING_ROWS)}
        complete = True
        for bucket, _ in self._buckets():
            if bucket.id in holding_rows:
                try:
                    complete &= _patiently(partial(self._try_in, bucket, steps))
                except StatementError as error:
                    raise error.explain(
                        f"tried on bucket {bucket.id} of {self.name}",
                        "No bucket has taken this statement. Correct the file, or the bucket's data.",
                    ) from error
        return complete

    def _try_in(self, bucket: Bucket, steps: Sequence[Step]) -> bool:
        with self.conn.transaction(force_rollback=True):
            if hold_steps(self.conn) != steps[0].number - 1:
                return False  # another run is ahead
            taken = self._enter(bucket)
            for step in steps:
                try:
                    statements = step.repairs.get(taken, step.statements)
                    run(self.conn, step.file, statements, bucket if step.scope == "bucket" else None)
                except StatementError as error:
                    if step is steps[0] or not isinstance(error.cause, _ONLY_ON_TRIAL):
                        raise
                    return False
        return True

    def catch_up(self, steps: Sequence[Step], *, buckets: bool) -> None:
        """Records and takes, in order, what this shard lacks of the cluster's steps.

        Without `buckets` it leaves those alone, and takes only the steps in `public`.
        """
        recorded = count_steps(self.conn)
        owned = self._buckets()
        standing = {step.number for step in in_force(steps)}
        previous = 0
        for step in steps:
            if step.number > recorded:
                self.record(step, previous)
            if step.scope == "bucket" and step.number in standing:
                for bucket, taken in owned:
                    if buckets and taken < step.number:
                        self._take(bucket, step, previous)
                previous = step.number

    def record(self, step: Step, previous: int = 0) -> None:
        """A step in `public` is taken as it is recorded, once the buckets here have step `previous`."""

        def attempt() -> None:
            with self.conn.transaction():
                if add_step(self.conn, step) and step.scope == "public":
                    if any(taken < previous for _, taken in self._buckets()):
                        raise overtaken()
                    run(self.conn, step.file, step.statements, None)

        try:
            _patiently(attempt)
        except StatementError as error:
            raise error.explain(
                f"on {self.name}", "It passed in rehearsal, so look for what is different on that shard."
            ) from error

    def _take(self, bucket: Bucket, step: Step, previous: int) -> None:
        def attempt() -> None:
            with self.conn.transaction():
                taken = self._enter(bucket)
                if taken >= step.number:
                    return
                if taken != previous and taken not in step.repairs:
                    raise overtaken()
                self.conn.execute(
                    "UPDATE shardwright.buckets SET schema_steps = %s WHERE id = %s", [step.number, bucket.id]
                )
                run(self.conn, step.file, step.repairs.get(taken, step.statements), bucket)

        try:
            _patiently(attempt)
        except StatementError as error:
            raise error.explain(
                f"in bucket {bucket.id} of {self.name}",
                "This bucket is unchanged, but others may have gone ahead. Correct its data, or the file.",
            ) from error

    def _enter(self, bucket: Bucket) -> int:
        """Passes the gate, and gives the bucket's last step, which nobody else can now change."""
        self.conn.execute(
            sql.SQL("SELECT shardwright.enter({}); SET LOCAL search_path = ''").format(bucket.id)
        )
        [(taken, link)] = self.conn.execute(
            "SELECT schema_steps, link FROM shardwright.buckets WHERE id = %s FOR NO KEY UPDATE", [bucket.id]
        )
        if link:
            raise waiting_for_moves(self.name)
        return int(taken)


def waiting_for_moves(shard: str) -> SchemaError:
    return SchemaError(
        f"Migrations wait while {shard} takes part in a move. They go on once its rollback window has closed.",
        transient=True,
    )


def _patiently(transaction: Callable[[], T]) -> T:
    """Tries again after a lock timeout, once the traffic that queued behind it has got through."""
    for _ in range(_LOCK_ATTEMPTS - 1):
        try:
            return transaction()
        except StatementError as error:
            if not isinstance(error.cause, errors.LockNotAvailable | errors.DeadlockDetected):
                raise
        time.sleep(0.2)
    return transaction()
