"""Carrying out the schedule's actions. Each is safe to repeat, and safe if decided from an old reading."""

import secrets
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cache

from shardwright.keys import Handover
from shardwright.ledger import journal
from shardwright.ledger.connection import Connection, connect
from shardwright.ledger.state import read_ledger, read_links
from shardwright.move import catalog
from shardwright.move.actions import Action, CancelMove, CloseLink, OrderMove, OrderMoves, SteerMove, Tidy
from shardwright.move.cleanup import IsAlone, close_link, drop_slot, finish_handover
from shardwright.move.health import link_fault
from shardwright.move.sessions import ADMIN_SETTINGS, end_other_attempts
from shardwright.move.sqlcall import query

Shards = Callable[[str], Connection]


def carry_out(action: Action, conninfos: Mapping[str, str], is_alone: IsAlone | None = None) -> None:
    """Raises Unmovable if the plan cannot be done; MoveError or psycopg.Error if it is worth trying again."""
    with ExitStack() as stack:

        @cache
        def shard(name: str) -> Connection:
            return stack.enter_context(connect(conninfos[name], "shardwright-steward", ADMIN_SETTINGS))

        match action:
            case Handover():
                finish_handover(shard(action.source), shard(action.target), action, is_alone)
            case OrderMoves():
                _order_all(action, shard)
            case CancelMove():
                _cancel(action, shard(action.source))
            case SteerMove():
                steer = "UPDATE shardwright.moves SET paused = %s, max_bytes_per_second = %s WHERE id = %s"
                shard(action.source).execute(steer, [action.paused, action.max_bytes_per_second, action.move])
            case CloseLink():
                _close(action, shard, is_alone)
            case Tidy():
                _tidy(shard(action.shard))


def _order_all(action: OrderMoves, shard: Shards) -> None:
    incoming: Counter[str] = Counter()
    for (source, target), buckets in action.to_copy.items():
        catalog.require_movable(shard(source), buckets)
        catalog.require_same_types(shard(source), shard(target), target)
        incoming[target] += catalog.size(shard(source), buckets)
    for target, size in incoming.items():
        catalog.require_room(shard(target), target, size)
    for move in action.moves:
        order(shard(move.source), move)


def order(source: Connection, move: OrderMove) -> str:
    """Records the order, if the source still owns the buckets at those epochs and no open move has them."""
    move_id = secrets.token_hex(4)
    values = {"id": move_id, "target": move.target, "rate": move.max_bytes_per_second}
    with source.transaction():
        source.execute("SELECT pg_advisory_xact_lock(shardwright.gate(), -2)")
        source.execute(
            query("order"), values | {"buckets": list(move.epochs), "epochs": list(move.epochs.values())}
        )
    return move_id


def _cancel(action: CancelMove, source: Connection) -> None:
    cancel = """UPDATE shardwright.moves SET state = 'cancelled', phase = 'Cancelled', ended_at = now(),
        blocker = NULL, lag_bytes = NULL WHERE id = %s AND state = 'open' RETURNING target"""
    with source.transaction():
        for (target,) in source.execute(cancel, [action.move]).fetchall():
            message = f"Stopped the move from {action.source} to {target}, since {action.why}"
            journal.record(source, action.move, "MoveCancelled", message)
    end_other_attempts(source, action.move)


def _close(action: CloseLink, shard: Shards, is_alone: IsAlone | None) -> None:
    conns = {name: shard(name) for name in action.shards}
    ends = [end for conn in conns.values() if (end := read_links(conn).get(action.link))]
    # Shards read at different moments can make a sound link look broken.
    if not ends or (action.broken and not link_fault(ends)):
        return
    end = ends[0]
    if all(end.state != "closing" for end in ends) and (action.broken or any(end.flipped_at for end in ends)):
        if any(end.flipped_at for end in ends):
            reason = "WayBackLost" if action.broken else "WayBackClosed"
            message = f"Closed the way back between {end.shard} and {end.peer}: {action.why}"
        else:
            reason, message = (
                "CopyRestarted",
                f"Gave up the copy between {end.shard} and {end.peer}: {action.why}",
            )
        journal.record(conns[end.shard], end.move, reason, message, warning=action.broken)
    close_link(action.link, conns, is_alone)


def _tidy(conn: Connection) -> None:
    if ledger := read_ledger(conn):
        conn.execute(
            "SELECT pg_terminate_backend(pid) FROM unnest(%s::integer[]) pid", [ledger.stuck_sessions]
        )
        for slot in ledger.stray_slots:
            drop_slot(conn, slot)
