"""Knowing that a stream has caught up: a marker committed on one side is seen on the other."""

import time

from psycopg import sql

from shardwright.ledger.connection import Connection, scalar
from shardwright.move.errors import Blocked, Recopy
from shardwright.move.sqlcall import run

_SMALL_LAG = 0.25
"""Seconds. A bucket is shut only while a marker gets through faster than this."""

_JAMMED = 5
"""Failures to apply, with no marker getting through in between."""


class Stream:
    def __init__(self, name: str, sender: Connection, receiver: Connection, description: str) -> None:
        self.name = name
        self.description = description
        self._sender = sender
        self._receiver = receiver
        self._errors_when_flowing: int | None = None
        self._bump = sql.SQL("UPDATE shardwright.{} SET marker = marker + 1 RETURNING marker").format(
            sql.Identifier(name)
        )

    def drain(self, patience: float) -> bool:
        """Whether all that was committed before this call has been applied. That is not yet durable."""
        marker = scalar(self._sender, self._bump)
        wait = "SELECT shardwright.await_marker(%s, %s, %s)"
        return bool(run(self._receiver, wait, self.name, marker, f"{patience}s"))

    def require_caught_up(self) -> None:
        for _ in range(2):  # the first marker may be behind a backlog that is now gone
            started = time.monotonic()
            if self.drain(1.0):
                self._errors_when_flowing = None
                if time.monotonic() - started < _SMALL_LAG:
                    return
        count = "SELECT apply_error_count FROM pg_stat_subscription_stats WHERE subname = %s"
        errors = run(self._receiver, count, self.name)
        if errors is None:
            raise Recopy(f"the subscription of {self.description} is gone")
        if self._errors_when_flowing is None:
            self._errors_when_flowing = errors
        elif errors - self._errors_when_flowing >= _JAMMED:
            raise Recopy(f"{self.description} keeps failing, and the receiving server's log says why")
        running = run(self._receiver, "SELECT pid FROM pg_stat_subscription WHERE subname = %s", self.name)
        raise Blocked(
            f"Flips wait for {self.description}, which {'is catching up' if running else 'is not running'}"
        )
