"""Replica identities, which a move lends to the tables that lack one.

Once published, such a table would refuse the application's updates. The loan ends with the link, since an
identity restricts later migrations and can cost WAL.
"""

from collections.abc import Mapping, Sequence

import psycopg
from psycopg import sql
from psycopg.types.json import Jsonb

from shardwright.ledger.connection import Connection, scalar
from shardwright.move import catalog


def lend_identities(source: Connection, buckets: Sequence[int]) -> None:
    for bucket in buckets:
        weak = catalog.weak_identities(source, [bucket])
        if wanted := {table.name: table.wanted for table in weak if table.wanted}:
            own = {table.name: table.own for table in weak if table.wanted}
            _alter(source, bucket, wanted, _loans(source, bucket) | own)


def restore_identities(owner: Connection, bucket: int) -> None:
    if loans := _loans(owner, bucket):
        _alter(owner, bucket, loans, {})


def _loans(conn: Connection, bucket: int) -> dict[str, str]:
    return dict(scalar(conn, "SELECT own_identities FROM shardwright.buckets WHERE id = %s", [bucket]) or {})


def _alter(conn: Connection, bucket: int, identities: Mapping[str, str], loans: Mapping[str, str]) -> None:
    """Never touches a bucket that a live link publishes."""
    try:
        with conn.transaction():
            changed = conn.execute(
                """UPDATE shardwright.buckets SET own_identities = %s WHERE id = %s AND state = 'active'
                AND (link IS NULL OR link IN (SELECT id FROM shardwright.links WHERE state = 'closing'))""",
                [Jsonb(loans), bucket],
            )
            # Autovacuum yields once a waiter has checked for deadlock.
            conn.execute("SET LOCAL deadlock_timeout = '20ms'; SET LOCAL lock_timeout = '300ms'")
            for name, identity in identities.items() if changed.rowcount else ():
                alter = sql.SQL("ALTER TABLE IF EXISTS {} REPLICA IDENTITY {}")
                conn.execute(alter.format(sql.SQL(name), sql.SQL(identity)))
    except (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected):
        raise catalog.blocked_by_oldest(
            conn, f"Setting replica identities in bucket {bucket}", bucket
        ) from None
