"""A mover's two-way talk with its order in the ledger: it reports progress, and learns the pace to keep."""

import logging
import threading
import time

from shardwright.ledger import journal
from shardwright.ledger.connection import scalar
from shardwright.ledger.state import read_links
from shardwright.move.errors import Blocked, Cancelled, MoveError, Recopy
from shardwright.move.health import retention_fault
from shardwright.move.sessions import Sessions
from shardwright.move.sqlcall import query

log = logging.getLogger(__name__)

_WORTH_AN_EVENT = 2.0
"""Seconds that one blocker must last. Shorter waits are routine."""


class Progress:
    def __init__(self, sessions: Sessions) -> None:
        self.phase = "Checking"
        self.link: str | None = None
        self.bytes_total: int | None = None
        self.bytes_copied: int | None = None
        self.paused = False
        self.max_bytes_per_second: int | None = None
        self._sessions = sessions
        self._reader_pids = [worker.info.backend_pid for worker in sessions.source.workers]
        self._blocker: str | None = None
        self._blocked_since: dict[object, float] = {}
        self._lock = threading.Lock()
        self._busy_until = 0.0

    def pulse(self) -> None:
        source, target = self._sessions.source.pulse, self._sessions.target.pulse
        target.execute("SELECT")
        end = read_links(source).get(self.link or "")
        report = """UPDATE shardwright.moves SET phase = CASE WHEN paused THEN 'Paused' ELSE %s END,
            bytes_total = coalesce(%s, bytes_total), bytes_copied = coalesce(%s, bytes_copied),
            lag_bytes = %s, blocker = coalesce(%s, CASE WHEN %s THEN blocker END)
            WHERE id = %s AND state = 'open' RETURNING paused, max_bytes_per_second"""
        lag = end.lag_bytes if end else None
        # What ended the last attempt stays on show until this one gets further than checking.
        values = [
            self.phase,
            self.bytes_total,
            self.bytes_copied,
            lag,
            self._blocker,
            self.phase == "Checking",
        ]
        order = source.execute(report, [*values, self._sessions.move]).fetchone()
        if order is None:
            if (
                scalar(source, "SELECT state FROM shardwright.moves WHERE id = %s", [self._sessions.move])
                == "done"
            ):
                return
            raise Cancelled("the move was cancelled")
        self.paused, self.max_bytes_per_second = order
        if end and (fault := retention_fault(end)):
            raise Recopy(fault)
        if waiter := scalar(source, query("waiter"), [self._reader_pids]):
            raise MoveError(f"it gave way to pid {waiter}, which needs a table to itself")

    def enter(self, phase: str) -> None:
        if phase != self.phase:
            log.debug("%s", phase)
        self.phase = phase

    def add_copied(self, count: int) -> None:
        with self._lock:
            self.bytes_copied = (self.bytes_copied or 0) + count

    def pace(self, count: int) -> None:
        """Returns when `count` more bytes fit the rate limit, which all threads share."""
        with self._lock:
            rate = self.max_bytes_per_second
            self._busy_until = max(self._busy_until, time.monotonic()) + count / rate if rate else 0.0
            due = self._busy_until
        while rate == self.max_bytes_per_second and (left := due - time.monotonic()) > 0:
            self._sessions.sleep(min(left, 0.25))
        if rate != self.max_bytes_per_second:
            self._busy_until = 0.0

    def wait_while_paused(self) -> None:
        while self.paused:
            self._sessions.sleep(0.1)

    def blocked(self, blocker: Blocked) -> None:
        self._blocker = str(blocker)
        if (
            time.monotonic() - self._blocked_since.setdefault(blocker.culprit, time.monotonic())
            > _WORTH_AN_EVENT
        ):
            self._blocked_since[blocker.culprit] = float("inf")
            self.announce("MoveBlocked", str(blocker), warning=True)

    def unblocked(self) -> None:
        self._blocker = None
        self._blocked_since.clear()

    def announce(self, reason: str, message: str, *, warning: bool = False) -> None:
        log.log(logging.WARNING if warning else logging.INFO, "%s", message)
        journal.record(self._sessions.source.aside, self._sessions.move, reason, message, warning=warning)
