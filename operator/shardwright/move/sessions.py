"""The connections of one attempt at a move.

An attempt never reconnects. It opens its sessions, takes the move's lease, and ends every session of
earlier attempts. If a server stops answering, all its own sessions are cut at once.
"""

import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, Self, TypeVar

from shardwright.ledger.connection import Connection, connect
from shardwright.move.errors import Blocked, MoveError
from shardwright.move.sqlcall import run

Item = TypeVar("Item")
Result = TypeVar("Result")

ADMIN_SETTINGS = {
    # Lets DDL past the guard on linked buckets.
    "session_replication_role": "replica",
    # Where durability matters, it is confirmed. Waiting in the commit as well could hang with locks held.
    "synchronous_commit": "local",
    "row_security": "off",
    "client_connection_check_interval": "1s",
}
UNHURRIED = {"statement_timeout": "0", "idle_in_transaction_session_timeout": "0"}


@dataclass(frozen=True)
class Limits:
    """In seconds. A frozen mover holds a bucket shut for at most `longest_lock_wait` plus `hold`."""

    hold: float = 2.0
    first_lock_wait: float = 0.1
    longest_lock_wait: float = 2.0
    drain: float = 0.75
    lease: float = 10.0
    """How long a silent mover keeps its move, and how long a mover waits for a silent server."""
    workers: int = 4


@dataclass(frozen=True)
class Side:
    conninfo: str
    main: Connection
    aside: Connection
    """For what must commit while `main` is in a transaction."""
    pulse: Connection
    workers: Sequence[Connection]


def end_other_attempts(conn: Connection, move: str) -> None:
    run(
        conn,
        """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE starts_with(application_name, %s) AND application_name <> current_setting('application_name')""",
        f"shardwright-move {move} ",
    )


class Sessions:
    def __init__(self, move: str, source: str, target: str, limits: Limits) -> None:
        self.move = move
        self.limits = limits
        self.name = f"shardwright-move {move} {secrets.token_hex(4)}"
        self.failure: Exception | None = None
        """Why the sessions were cut."""
        self.ended = threading.Event()
        self._opened: list[tuple[Connection, socket.socket]] = []
        self._last_pulse = time.monotonic()
        self._threads: list[threading.Thread] = []
        try:
            self.source, self.target = self._open_side(source), self._open_side(target)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open_side(self, conninfo: str) -> Side:
        pulse = {"synchronous_commit": "off", "idle_session_timeout": f"{self.limits.lease}s"}
        wanted = [{"plan_cache_mode": "force_generic_plan"}, {}, *[UNHURRIED] * self.limits.workers, pulse]
        with ThreadPoolExecutor(len(wanted)) as pool:
            main, aside, *workers, heart = pool.map(lambda settings: self.open(conninfo, settings), wanted)
        return Side(conninfo, main, aside, heart, workers)

    def open(self, conninfo: str, settings: dict[str, str], **options: Any) -> Connection:
        conn = connect(conninfo, self.name, ADMIN_SETTINGS | settings, **options)
        self._opened.append((conn, socket.socket(fileno=os.dup(conn.fileno()))))
        return conn

    def take_over(self) -> None:
        """Makes this the only attempt. The lease is a lock of the pulse session, and ends when that idles."""
        self._last_pulse = time.monotonic()
        self._spawn(self._watch)
        lease = "SELECT pg_try_advisory_lock(shardwright.gate() + 1, hashtext(%s))"
        if not run(self.source.pulse, lease, self.move):
            raise Blocked("another mover is at work on this move")
        for side in (self.source, self.target):
            end_other_attempts(side.pulse, self.move)

    def keep_alive(self, pulse: Callable[[], None]) -> None:
        """Calls `pulse` several times a second. It must use both pulse sessions, and may raise to end it all."""

        def beat() -> None:
            try:
                while not self.ended.wait(0.25):
                    pulse()
                    self._last_pulse = time.monotonic()
            except Exception as error:
                self.cut(error)

        self._spawn(beat)

    def _watch(self) -> None:
        while not self.ended.wait(0.25):
            if time.monotonic() - self._last_pulse > self.limits.lease:
                self.cut(MoveError(f"a server did not answer for {self.limits.lease:g} s"))

    def _spawn(self, work: Callable[[], None]) -> None:
        self._threads.append(threading.Thread(target=work, daemon=True))
        self._threads[-1].start()

    def sleep(self, seconds: float) -> None:
        if self.ended.wait(seconds):
            raise MoveError("the attempt has ended")

    def spread(self, work: Callable[[int, Item], Result], items: Iterable[Item]) -> list[Result]:
        """Runs `work(worker, item)` for each item, never twice at once with one worker's number."""
        free: SimpleQueue[int] = SimpleQueue()
        for worker in range(self.limits.workers):
            free.put(worker)

        def lend(item: Item) -> Result:
            worker = free.get()
            try:
                return work(worker, item)
            except Exception as error:
                self.cut(error)  # or the other workers might go on for hours
                raise
            finally:
                free.put(worker)

        with ThreadPoolExecutor(self.limits.workers) as pool:
            return list(pool.map(lend, items))

    def cut(self, failure: Exception | None) -> None:
        """Fails whatever is waiting on a server, in any thread."""
        if not self.ended.is_set():
            self.failure = failure
            self.ended.set()
        for _, raw in self._opened:
            with suppress(OSError):
                raw.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.ended.set()
        for thread in self._threads:
            thread.join(0.5)
        if any(thread.is_alive() for thread in self._threads):
            self.cut(None)
            for thread in self._threads:
                thread.join()
        for conn, raw in self._opened:
            conn.close()
            raw.close()
