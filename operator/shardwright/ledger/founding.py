"""Creating a cluster's first buckets, exactly once.

The home shard records the layout, every shard builds its buckets fenced, the home shard records that they
all have, and only then do they open. So a bucket that ever served can never be built again, empty.
"""

from collections.abc import Iterable, Mapping, Sequence

from psycopg import sql

from shardwright.keys import schema_name
from shardwright.ledger.connection import Connection, confirmed, scalar
from shardwright.ledger.errors import LedgerError
from shardwright.ledger.install import APP_ROLE, OWNER_ROLE
from shardwright.ledger.state import Ledger

HOME_SHARD = "main-0"

ID_BLOCK = 2**36
"""Ids per bucket and sequence. Below 2^53, where JSON clients begin to round, there are 131,072 blocks."""


def is_founded(ledgers: Iterable[Ledger]) -> bool:
    """Whether any of these ledgers shows that the cluster has had its first buckets."""
    return any(
        ledger.founding_complete or any(row.epoch for row in ledger.buckets.values()) for ledger in ledgers
    )


def has_unopened_buckets(ledger: Ledger) -> bool:
    return any(row.epoch == 0 for row in ledger.buckets.values())


def found(conns: Mapping[str, Connection], layout: Sequence[str]) -> None:
    """Builds and opens the first buckets, or finishes an earlier try with the layout that it recorded.

    `layout` names the shard of each bucket, in order. Call this only if the cluster is not founded, or a
    shard has unopened buckets.
    """
    home = conns[HOME_SHARD]
    home.execute(
        "INSERT INTO shardwright.founding (layout) VALUES (%s) ON CONFLICT DO NOTHING", [list(layout)]
    )
    [(layout, complete)] = home.execute("SELECT layout, completed_at IS NOT NULL FROM shardwright.founding")
    _confirm(home, HOME_SHARD)
    if not complete:
        if missing := sorted(set(layout) - conns.keys()):
            raise LedgerError(f"waiting for {', '.join(missing)}, where some of the first buckets belong")
        for shard, conn in conns.items():
            _build(conn, [bucket for bucket, owner in enumerate(layout) if owner == shard], len(layout))
            _confirm(conn, shard)
        home.execute("UPDATE shardwright.founding SET completed_at = now() WHERE completed_at IS NULL")
        _confirm(home, HOME_SHARD)
    for conn in conns.values():
        _open(conn)


def _confirm(conn: Connection, shard: str) -> None:
    if not confirmed(conn):
        raise LedgerError(f"waiting for the synchronous standby of {shard}")


def _build(conn: Connection, buckets: list[int], modulus: int) -> None:
    with conn.transaction():
        conn.execute("LOCK shardwright.buckets IN EXCLUSIVE MODE")
        if scalar(conn, "SELECT true FROM shardwright.buckets WHERE epoch > 0 LIMIT 1"):
            return
        for (unopened,) in conn.execute("DELETE FROM shardwright.buckets RETURNING id").fetchall():
            conn.execute(sql.SQL("DROP SCHEMA {}").format(sql.Identifier(schema_name(unopened))))
        for bucket in buckets:
            conn.execute(
                """INSERT INTO shardwright.buckets (id, "group", state, epoch, modulus, remainder, first_id, last_id)
                VALUES (%s, 'main', 'incoming', 0, %s, %s, %s, %s)""",
                [bucket, modulus, bucket, bucket * ID_BLOCK + 1, (bucket + 1) * ID_BLOCK],
            )
            conn.execute(sql.SQL("CREATE SCHEMA {}").format(sql.Identifier(schema_name(bucket))))


def _open(conn: Connection) -> None:
    grant = sql.SQL("GRANT USAGE ON SCHEMA {0} TO {1}; GRANT USAGE, CREATE ON SCHEMA {0} TO {2}")
    with conn.transaction():
        opened = conn.execute(
            "UPDATE shardwright.buckets SET state = 'active', epoch = 1 WHERE epoch = 0 RETURNING id"
        )
        for (bucket,) in opened.fetchall():
            conn.execute(grant.format(*map(sql.Identifier, (schema_name(bucket), APP_ROLE, OWNER_ROLE))))
