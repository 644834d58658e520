"""Keeping an atlas fresh, and finishing the handovers that it shows.

Each shard is read on its own, and each answer counts as soon as it arrives. Nobody waits for a whole
refresh, only for the news that they need, so a silent shard holds up none but its own buckets.
"""

import json
import logging
import random
import threading
from collections.abc import Callable, Hashable
from itertools import count
from time import monotonic
from typing import Protocol

import psycopg
from psycopg import sql

from shardwright.keys import Handover
from shardwright.ledger.directory import ACTIVATE, HANDOVER_TOKEN, READ_DIRECTORY, parse_directory
from shardwright.ledger.errors import LedgerError
from shardwright.routing.atlas import Atlas
from shardwright.routing.runtime import Runtime, Work

log = logging.getLogger("shardwright")

# Seconds before the same server is asked again, however many callers want news.
_SHARD_REST = 0.05
_SEED_REST = 1.0


class Servers(Protocol):
    async def ask(self, shard: str | None, query: sql.Composable) -> str | None:
        """One value as text, from a READ COMMITTED transaction of its own. No shard means the seed."""

    async def follow_atlas(self) -> None:
        """Called when the atlas may have gained or lost shards."""


class Refresher:
    def __init__(self, atlas: Atlas, servers: Servers, runtime: Runtime) -> None:
        self.failures: dict[str | None, Exception] = {}
        """Why each shard that failed its last read did so. None is the seed."""
        self._atlas = atlas
        self._servers = servers
        self._runtime = runtime
        self._in_flight: set[Hashable] = set()
        self._asked: set[str] = set()
        self._lock = threading.Lock()
        self._news = runtime.flag()
        self.stopped = runtime.flag()

    async def read(self, shard: str | None) -> None:
        """Reads one ledger now, and in the background those of any shards that are new."""
        answer = await self._servers.ask(shard, sql.SQL(READ_DIRECTORY))
        self._atlas.absorb(parse_directory(json.loads(answer or "null")), shard)
        await self._servers.follow_atlas()
        with self._lock:
            shards = set(self._atlas.shards)
            new, self._asked = shards - self._asked, shards
            self.failures = {name: why for name, why in self.failures.items() if name in shards - {shard}}
        self._announce()
        for name in new:
            self._start_reading(name)

    def refresh(self) -> None:
        """Starts reading every shard that is not being read already."""
        for name in self._atlas.shards:
            self._start_reading(name)

    def finish(self, handover: Handover) -> None:
        """Starts the last step of a flip whose mover may have died."""
        self._start(handover, lambda: self._finish(handover))

    async def wait_for(self, condition: Callable[[], bool], seconds: float) -> None:
        """Returns when news makes the condition true, or the time is up."""
        deadline = monotonic() + seconds
        while True:
            news = self._news
            if condition() or self.stopped.is_set() or monotonic() >= deadline:
                return
            await news.wait_up_to(deadline - monotonic())

    async def poll(self, interval: float) -> None:
        """Reads the shards in turn. Any one of them names a new shard, well before buckets reach it."""
        for turn in count(random.randrange(2**16)):
            await self.stopped.wait_up_to(interval)
            if self.stopped.is_set():
                return
            names = sorted(self._atlas.shards)
            self._start_reading(names[turn % len(names)])

    def stop(self) -> None:
        self.stopped.set()
        self._announce()

    def _announce(self) -> None:
        with self._lock:
            news, self._news = self._news, self._runtime.flag()
        news.set()

    def _start_reading(self, shard: str | None) -> None:
        self._start(shard, lambda: self._read_or_fall_back(shard))

    def _start(self, flight: Hashable, work: Callable[[], Work[None]]) -> None:
        async def fly() -> None:
            try:
                await work()
                await self.stopped.wait_up_to(_SEED_REST if flight is None else _SHARD_REST)
            finally:
                self._in_flight.discard(flight)

        with self._lock:
            if flight in self._in_flight or self.stopped.is_set():
                return
            self._in_flight.add(flight)
        self._runtime.spawn(fly())

    async def _read_or_fall_back(self, shard: str | None) -> None:
        try:
            await self.read(shard)
        except (psycopg.Error, LedgerError) as error:
            log.debug("cannot read the ledger of %s: %s", shard or "the seed", error)
            with self._lock:
                self.failures = self.failures | {shard: error}
            if shard is not None:
                self._start_reading(None)  # every address that is known may be out of date

    async def _finish(self, handover: Handover) -> None:
        bucket, epoch, target = handover.bucket, handover.epoch, handover.target
        try:
            if token := await self._servers.ask(
                handover.source, _bound(HANDOVER_TOKEN, bucket, epoch, target)
            ):
                await self._servers.ask(target, _bound(ACTIVATE, bucket, epoch, token))
                await self.read(target)
        except (psycopg.Error, LedgerError) as error:
            log.debug("cannot finish %s: %s", handover, error)


def _bound(statement: str, *values: object) -> sql.Composed:
    return sql.SQL(statement.replace("%s", "{}")).format(*values)
