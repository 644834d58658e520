"""The mover: attempts at one move, until it is done or cancelled."""

import logging
import time
from collections.abc import Iterator
from contextlib import suppress

import psycopg

from shardwright.ledger import journal
from shardwright.ledger.connection import connect
from shardwright.move.attempt import Attempt
from shardwright.move.errors import Blocked, Cancelled, MoveError, Recopy, describe
from shardwright.move.sessions import ADMIN_SETTINGS, Limits, Sessions

log = logging.getLogger(__name__)

_LONGEST_REST = 5.0
_LONGEST_REST_BEFORE_RECOPY = 600.0


def carry_out_move(move: str, source: str, target: str, limits: Limits | None = None) -> Iterator[str]:
    """Yields the name of each step as it is finished, and `failed` after an attempt that ended in an error."""
    rest = rest_before_recopy = 0.1
    while True:
        try:
            yield from _attempt(move, source, target, limits or Limits())
            return
        except (MoveError, psycopg.Error) as error:
            log.warning("%s", describe(error))
            _report(move, source, error)
            yield "failed"
            if isinstance(error, Cancelled):
                return
            # A copy that keeps going wrong must not keep the source busy for ever.
            if isinstance(error, Recopy):
                time.sleep(rest_before_recopy)
                rest_before_recopy = min(4 * rest_before_recopy, _LONGEST_REST_BEFORE_RECOPY)
            else:
                time.sleep(rest)
                rest = min(2 * rest, _LONGEST_REST)


def _attempt(move: str, source: str, target: str, limits: Limits) -> Iterator[str]:
    with Sessions(move, source, target, limits) as sessions:
        attempt = Attempt(sessions)
        try:
            yield from attempt.steps()
        except (MoveError, psycopg.Error) as error:
            cause = sessions.failure or error
            if attempt.is_copying and not isinstance(cause, Recopy | Cancelled):
                cause = Recopy(describe(cause))
            if isinstance(cause, Recopy):
                cause.link = attempt.link_id
            raise cause from None


def _report(move: str, source: str, error: Exception) -> None:
    """Shows the error on the move. A copy that is not to be trusted is marked, so that nobody flips to it."""
    if isinstance(error, Blocked | Cancelled):
        return
    reason, message = "MoveInterrupted", f"The move will be tried again: {describe(error)}"
    with suppress(psycopg.Error), connect(source, "shardwright-report", ADMIN_SETTINGS) as conn:
        if isinstance(error, Recopy):
            reason, message = error.reason, f"The buckets that are left will be copied again: {error}"
            conn.execute("UPDATE shardwright.links SET state = 'closing' WHERE id = %s", [error.link])
        shown = """UPDATE shardwright.moves SET blocker = %s, failed_copies = failed_copies + %s
            WHERE id = %s AND state = 'open'"""
        if conn.execute(shown, [describe(error), int(isinstance(error, Recopy)), move]).rowcount:
            journal.record(conn, move, reason, message, warning=True)
