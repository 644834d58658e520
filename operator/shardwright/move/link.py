"""Setting up a link: the ledger rows, publications, slots and subscriptions that keep a second copy."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import psycopg
from psycopg import sql
from psycopg.conninfo import make_conninfo
from psycopg.types.json import Jsonb

from shardwright.keys import schema_name
from shardwright.ledger.connection import DEAD_PEER_OPTIONS, Connection, scalar
from shardwright.ledger.directory import Shard
from shardwright.move import catalog
from shardwright.move.errors import MoveError
from shardwright.move.sqlcall import query, run, run_on

_CARRIED_OPTIONS = {b"user", b"password", b"dbname", b"sslmode", b"sslrootcert", b"channel_binding"}


@dataclass(frozen=True)
class Link:
    """As seen from a move's source, which on the way back is not the link's origin."""

    id: str
    from_origin: bool = True

    @classmethod
    def new(cls) -> "Link":
        return cls(secrets.token_hex(6))

    @property
    def outgoing(self) -> str:
        """The name of the publication, slot, subscription and marker table of the stream to the peer."""
        return f"shardwright_{self.id}_{'out' if self.from_origin else 'back'}"

    @property
    def incoming(self) -> str:
        return Link(self.id, not self.from_origin).outgoing


def open_at_source(source: Connection, link: Link, move: str, target: str, epochs: Mapping[int, int]) -> None:
    """From this commit on the buckets take no DDL, and are published."""
    buckets = list(epochs)
    with source.transaction():
        source.execute("SELECT pg_advisory_xact_lock(shardwright.gate(), -1)")
        catalog.require_movable(source, buckets)
        if any(table.wanted for table in catalog.weak_identities(source, buckets)):
            raise MoveError("a table was changed while the move began")
        _add_end(source, link, move, target, origin=True, projected_bytes=0)
        claim = {"link": link.id, "move": move, "buckets": buckets, "epochs": list(epochs.values())}
        source.execute(query("claim_at_source"), claim)
        record_digests(source, link, buckets)
        _publish(source, link.outgoing, buckets)


def open_at_target(
    source: Connection, target: Connection, link: Link, move: str, create_tables: bytes, projected_bytes: int
) -> None:
    """Creates the empty copies. They are fenced before anyone can see them."""
    source_name = scalar(source, "SELECT shard FROM shardwright.identity")
    rows = scalar(source, "SELECT jsonb_agg(b) FROM shardwright.buckets b WHERE link = %s", [link.id]) or []
    with target.transaction():
        _add_end(target, link, move, source_name, origin=False, projected_bytes=projected_bytes)
        target.execute(query("claim_at_target"), {"link": link.id, "peer": source_name, "rows": Jsonb(rows)})
        target.execute("SET LOCAL statement_timeout = 0")
        target.execute(create_tables)
        run(
            target,
            "SELECT shardwright.fence(shardwright.grants(id)) FROM shardwright.buckets WHERE link = %s",
            link.id,
        )


def _add_end(
    conn: Connection, link: Link, move: str, peer: str, *, origin: bool, projected_bytes: int
) -> None:
    conn.execute(
        """INSERT INTO shardwright.links (id, move, peer, origin, state, timeline, projected_bytes)
        VALUES (%s, %s, %s, %s, 'copying', shardwright.timeline(), %s)""",
        [link.id, move, peer, origin, projected_bytes],
    )
    for stream in (link.outgoing, link.incoming):
        run_on(
            conn,
            """CREATE TABLE shardwright.{0} (only_row boolean PRIMARY KEY, marker bigint NOT NULL);
            INSERT INTO shardwright.{0} VALUES (true, 0)""",
            stream,
        )


def _schemas(buckets: Sequence[int]) -> sql.Composed:
    return sql.SQL(", ").join(sql.Identifier(schema_name(bucket)) for bucket in buckets)


def _publish(conn: Connection, stream: str, buckets: Sequence[int]) -> None:
    create = sql.SQL("CREATE PUBLICATION {0} FOR TABLE shardwright.{0}, TABLES IN SCHEMA {1}")
    conn.execute(create.format(sql.Identifier(stream), _schemas(buckets)))


def record_digests(conn: Connection, link: Link, buckets: Sequence[int]) -> None:
    digests = {bucket: catalog.digest(catalog.definitions(conn, bucket)) for bucket in buckets}
    conn.execute("UPDATE shardwright.links SET digests = %s WHERE id = %s", [Jsonb(digests), link.id])


def create_slot_with_snapshot(
    replication: Connection, observer: Connection, link: Link, patience: float
) -> str:
    """The snapshot can be imported until the replication connection does anything else."""
    create = sql.SQL("CREATE_REPLICATION_SLOT {} LOGICAL pgoutput (SNAPSHOT 'export')")
    run(replication, "SET lock_timeout = %s", f"{patience}s")
    try:
        [(_, _, snapshot, _)] = replication.execute(create.format(sql.Identifier(link.outgoing)))
    except psycopg.errors.LockNotAvailable:
        raise catalog.blocked_by_oldest(observer, "The source's replication slot") from None
    return str(snapshot)


def subscribe(
    subscriber: Connection, publisher: Connection, address: Shard, link: Link, stream: str, *, as_admin: bool
) -> None:
    """Creates the subscription, disabled. It learns its tables now, and never refreshes them."""
    carried = {
        o.keyword.decode(): o.val.decode()
        for o in publisher.pgconn.info
        if o.keyword in _CARRIED_OPTIONS and o.val
    }
    conninfo = make_conninfo(
        "",
        **carried | DEAD_PEER_OPTIONS,
        host=address.host,
        port=address.port,
        # The timeout lets a server shut down although its subscriber is stuck.
        options="-c wal_sender_timeout=10s -c lc_monetary=C",
    )
    # Applying without waiting for the disk is safe: a flip confirms it, and a failover ends the link.
    options = (
        "enabled = false, create_slot = false, copy_data = false, streaming = off, synchronous_commit = off"
    )
    if as_admin and subscriber.info.server_version >= 160000:
        options += ", run_as_owner = true"  # forced row security would stop the tables' owner
    create = sql.SQL("CREATE SUBSCRIPTION {0} CONNECTION {1} PUBLICATION {0} WITH ({2})")
    with subscriber.transaction():
        run(subscriber, "SELECT shardwright.hold_link(%s, 'copying')", link.id)
        subscriber.execute(create.format(sql.Identifier(stream), conninfo, sql.SQL(options)))


def publish_way_back(target: Connection, link: Link, buckets: Sequence[int]) -> None:
    """Lists the buckets only so that the reverse subscription can learn their tables."""
    with target.transaction():
        run(target, "SELECT shardwright.hold_link(%s, 'copying')", link.id)
        _publish(target, link.incoming, buckets)


def empty_way_back(target: Connection, link: Link, buckets: Sequence[int]) -> None:
    """A bucket is published only by its owner, so no change can go round in a loop."""
    drop = sql.SQL("ALTER PUBLICATION {} DROP TABLES IN SCHEMA {}")
    target.execute(drop.format(sql.Identifier(link.incoming), _schemas(buckets)))


def create_way_back_slot(target: Connection, link: Link, patience: float) -> None:
    try:
        create = "SET LOCAL lock_timeout = %s; SELECT pg_create_logical_replication_slot(%s, 'pgoutput')"
        run(target, create, f"{patience}s", link.incoming)
    except psycopg.errors.LockNotAvailable:
        raise catalog.blocked_by_oldest(target, "The target's replication slot") from None


def start_streaming(conn: Connection, link: Link, subscription: str) -> None:
    with conn.transaction():
        run(conn, "SELECT shardwright.hold_link(%s, 'copying')", link.id)
        conn.execute("UPDATE shardwright.links SET state = 'streaming' WHERE id = %s", [link.id])
        run_on(conn, "ALTER SUBSCRIPTION {} ENABLE", subscription)
