"""Running a step's statements inside the caller's transaction, alike in rehearsal, on trial and for good."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import psycopg
from psycopg import sql

from shardwright.keys import schema_name
from shardwright.ledger.connection import Connection
from shardwright.ledger.install import OWNER_ROLE
from shardwright.schema.errors import StatementError, refusal
from shardwright.schema.guards import KEY_TYPES, Bucket, guard, keyed_tables, unguard
from shardwright.schema.model import Statement
from shardwright.schema.sorting import needs_of

SETTINGS = {
    "statement_timeout": "0",
    # A migration that was killed or froze must not keep its locks.
    "client_connection_check_interval": "1s",
    "idle_in_transaction_session_timeout": "20s",
    "deadlock_timeout": "100ms",  # also how soon autovacuum gives way
}

# Traffic queues behind a statement that waits. And below the application's deadlock_timeout, of 1 s unless
# changed, it is the migration that loses a deadlock.
LOCK_TIMEOUT = "800ms"

Watcher = Callable[[Statement], None]


@contextmanager
def as_author(conn: Connection, bucket: Bucket | None, *, admin: bool = False) -> Iterator[None]:
    """The role and search path that a file's statements expect. Our own run as the admin, with no path."""
    path = f"{schema_name(bucket.id)}, public" if bucket else "public"
    role = "NONE" if admin else OWNER_ROLE
    conn.execute(sql.SQL(f"SET LOCAL search_path = {path}; SET LOCAL ROLE {role}"))
    yield
    conn.execute("SET LOCAL search_path = ''; SET LOCAL ROLE NONE")


def run(
    conn: Connection,
    file: str,
    statements: Iterable[Statement],
    bucket: Bucket | None,
    watch: Watcher | None = None,
) -> None:
    """In a bucket, which is left with all its guards, or else in `public`. `watch` follows each statement."""
    conn.execute(sql.SQL("SET LOCAL search_path = ''; SET LOCAL lock_timeout = {}").format(LOCK_TIMEOUT))
    for statement in statements:
        with _blaming(file, statement):
            _run_one(conn, file, statement, bucket)
            if watch:
                watch(statement)
    if bucket:
        with _blaming(file, None):
            guard(conn, bucket)


def _run_one(conn: Connection, file: str, statement: Statement, bucket: Bucket | None) -> None:
    needs = needs_of(statement.sql)
    unguarded = bucket and bucket.key.column in needs.retyped and unguard(conn, bucket, needs.relation)
    if bucket and needs.plain_sequences:
        conn.execute("SELECT shardwright.release_sequences(%s, %s)", [bucket.id, needs.relation])
    with as_author(conn, bucket, admin=needs.admin):
        conn.execute(statement.sql.encode(), prepare=False)
    if bucket and unguarded and needs.relation not in keyed_tables(conn, bucket):
        raise refusal(
            file,
            statement.line,
            f'The key column "{bucket.key.column}" of table "{needs.relation}" cannot take this type. It must '
            f"stay {' or '.join(KEY_TYPES[bucket.key.type])}, and any collation deterministic.",
        )


@contextmanager
def _blaming(file: str, statement: Statement | None) -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        raise StatementError(file, statement, error) from error
