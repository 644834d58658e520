"""Closing a link: its streams go, and so does each copy that the other shard provably owns.

Anyone may do this at any time, and more than once. Marking both ends as closing comes first, since after that
no flip over the link can reach its commit point.
"""

import logging
from collections.abc import Callable, Iterator, Mapping

from psycopg import sql

from shardwright.keys import BucketRow, Handover, schema_name
from shardwright.ledger.connection import Connection, confirmed, scalar
from shardwright.ledger.directory import Directory, map_of
from shardwright.ledger.state import read_directory
from shardwright.move.errors import MoveError
from shardwright.move.identity import restore_identities
from shardwright.move.link import Link
from shardwright.move.sessions import end_other_attempts
from shardwright.move.sqlcall import query, run, run_on

log = logging.getLogger(__name__)

IsAlone = Callable[[str, str], bool]
"""Whether, right now, a shard's leader is the server at this address, and no standby of it could be promoted."""


def _stands_alone(conn: Connection, shard: str, is_alone: IsAlone | None) -> bool:
    """Whether all that this session has seen will last, since a standby must receive it to become promotable."""
    if is_alone is None or not is_alone(shard, scalar(conn, "SELECT host(inet_server_addr())")):
        return False
    # A server that has just been promoted is alone too. Had there been a failover, this session would be dead.
    return not scalar(conn, "SELECT pg_is_in_recovery()")


def finish_handover(
    source: Connection, target: Connection, handover: Handover, is_alone: IsAlone | None = None
) -> None:
    """Activates a bucket whose flip has passed its commit point."""
    flip = (handover.bucket, handover.epoch, handover.target)
    token = run(source, "SELECT shardwright.handover_token(%s, %s, %s)", *flip)
    if token is None:
        seen = run(source, "SELECT shardwright.unconfirmed_token(%s, %s, %s)", *flip)
        token = seen if seen and _stands_alone(source, handover.source, is_alone) else None
    if token is None:
        raise MoveError(f"bucket {handover.bucket} waits for the synchronous standby of {handover.source}")
    run(target, "SELECT shardwright.activate(%s, %s, %s)", handover.bucket, handover.epoch, token)


def may_drop(copy: BucketRow, other: BucketRow | None) -> bool:
    """Whether another shard's row shows that it owns something newer than this copy."""
    follows_epoch = copy.epoch - 1 if copy.state == "ready" else copy.epoch
    return (
        copy.state != "active"
        and other is not None
        and other.state == "active"
        and other.epoch >= follows_epoch
    )


def close_link(link: str, conns: Mapping[str, Connection], is_alone: IsAlone | None = None) -> None:
    """`conns` holds the link's two shards by name. Given one, this only stops that shard's streams."""
    for step in closing_steps(link, conns, is_alone):
        log.debug("link %s: %s", link, step)


def closing_steps(
    link: str, conns: Mapping[str, Connection], is_alone: IsAlone | None = None
) -> Iterator[str]:
    # Twice, because the end that was marked first may have been created only afterwards.
    for conn in [*conns.values()] * 2:
        _mark_closing(conn, link)
    yield "marked-closing"
    streams = (Link(link).outgoing, Link(link).incoming)
    for drop in (_drop_subscription, drop_slot, _drop_publication):
        for conn in conns.values():
            for stream in streams:
                drop(conn, stream)
    yield "streams-dropped"
    if len(conns) == 1:
        return
    for handover in map_of(map(read_directory, conns.values())).handovers.values():
        finish_handover(conns[handover.source], conns[handover.target], handover, is_alone)
    first, second = conns.values()
    _drop_copies(first, second, link, is_alone)
    _drop_copies(second, first, link, is_alone)
    yield "copies-dropped"
    for conn in conns.values():
        for (bucket,) in conn.execute(
            "SELECT id FROM shardwright.buckets WHERE link = %s", [link]
        ).fetchall():
            restore_identities(conn, bucket)
        with conn.transaction():
            conn.execute(
                "UPDATE shardwright.buckets SET link = NULL WHERE link = %s AND state = 'active'", [link]
            )
            conn.execute("DELETE FROM shardwright.links WHERE id = %s", [link])


def _mark_closing(conn: Connection, link: str) -> None:
    if copier := scalar(
        conn, "SELECT move FROM shardwright.links WHERE id = %s AND state = 'copying'", [link]
    ):
        end_other_attempts(conn, copier)
    conn.execute(
        "UPDATE shardwright.links SET state = 'closing' WHERE id = %s AND state <> 'closing'", [link]
    )


def _drop_subscription(conn: Connection, stream: str) -> None:
    if scalar(conn, "SELECT true FROM pg_subscription WHERE subname = %s", [stream]):
        # Without its slot's name, dropping it does not need the other server.
        run_on(
            conn,
            "ALTER SUBSCRIPTION {0} DISABLE; ALTER SUBSCRIPTION {0} SET (slot_name = NONE); DROP SUBSCRIPTION {0}",
            stream,
        )


def drop_slot(conn: Connection, slot: str) -> None:
    conn.execute(query("drop_slot").format(slot=slot))


def _drop_publication(conn: Connection, stream: str) -> None:
    run_on(conn, "DROP PUBLICATION IF EXISTS {0}; DROP TABLE IF EXISTS shardwright.{0}", stream)


def _drop_copies(holder: Connection, owner: Connection, link: str, is_alone: IsAlone | None) -> None:
    here = read_directory(holder)
    copies = [row for row in here.buckets.values() if row.link == link and row.state != "active"]
    if not copies:
        return
    there = _read_durably(owner, is_alone)
    for copy in copies:
        other = there.buckets.get(copy.id)
        if there.cluster_id != here.cluster_id or other is None or not may_drop(copy, other):
            raise MoveError(
                f"{here.shard} keeps its copy of bucket {copy.id}, since {there.shard} does not own it"
            )
        with holder.transaction():
            forgotten = holder.execute(
                """UPDATE shardwright.buckets SET state = 'retired', epoch = %s, peer = %s, link = NULL
                WHERE id = %s AND link = %s AND state = %s AND epoch = %s""",
                [other.epoch, there.shard, copy.id, link, copy.state, copy.epoch],
            )
            if forgotten.rowcount:
                holder.execute(
                    sql.SQL("DROP SCHEMA IF EXISTS {} CASCADE").format(sql.Identifier(schema_name(copy.id)))
                )


def _read_durably(conn: Connection, is_alone: IsAlone | None) -> Directory:
    directory = read_directory(conn)
    if not (confirmed(conn, 1) or _stands_alone(conn, directory.shard, is_alone)):
        raise MoveError(f"cleaning up waits for the synchronous standby of {directory.shard}")
    return directory
