"""All that one process has heard about where the buckets are. No I/O.

Any of it may be stale. That costs a retry and never a wrong answer, because only a shard's gate lets a
transaction in.
"""

import json
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self
from uuid import UUID

from shardwright.keys import Handover, ShardMap
from shardwright.ledger.directory import Directory, Shard, map_of
from shardwright.ledger.errors import LedgerError


@dataclass(frozen=True)
class Route:
    """Where to try a bucket next."""

    shard: str
    epoch: int
    handover: Handover | None = None
    """What to finish if the shard does not serve the bucket yet."""


@dataclass(frozen=True)
class Redirect:
    """The new owner that a MOVED error names."""

    shard: Shard
    epoch: int

    @classmethod
    def parse(cls, detail: str | None) -> Self | None:
        named = json.loads(detail or "{}")
        return cls(Shard(named["shard"], named["host"], named["port"]), named["epoch"]) if named else None


class Atlas:
    """Safe to share between threads."""

    def __init__(self) -> None:
        self.cluster_id: UUID | None = None
        self.shards: Mapping[str, Shard] = {}
        """Replaced and never changed, so that it can be read without the lock."""
        self._directories: dict[str, Directory] = {}
        self._redirects: dict[int, tuple[str, Route]] = {}
        self._drawn: tuple[ShardMap, dict[int, Route]] | None = None
        self._lock = threading.RLock()

    @property
    def map(self) -> ShardMap:
        """The map by each shard's last answer. There is none before the first."""
        return self._draw()[0]

    def route(self, bucket: int) -> Route | None:
        with self._lock:
            known = self._draw()[1].get(bucket)
            _, redirected = self._redirects.get(bucket, (None, None))
            routes = [route for route in (known, redirected) if route and route.shard in self.shards]
            return max(routes, key=lambda route: route.epoch, default=None)

    def follow(self, bucket: int, source: str, redirect: Redirect) -> None:
        """Takes note of where `source` says that a bucket went, unless something later is known."""
        with self._lock:
            known = self.route(bucket)
            if known is None or known.epoch < redirect.epoch:
                self.shards = {redirect.shard.name: redirect.shard, **self.shards}
                self._redirects[bucket] = source, Route(redirect.shard.name, redirect.epoch)

    def check_identity(self, cluster_id: UUID, shard: str, expected_shard: str | None) -> None:
        if self.cluster_id not in (None, cluster_id):
            raise LedgerError(f"the server belongs to another cluster ({cluster_id}, not {self.cluster_id})")
        if expected_shard not in (None, shard):
            raise LedgerError(f"the server at the address of {expected_shard} is {shard}")

    def absorb(self, directory: Directory, expected_shard: str | None = None) -> None:
        """Takes in one shard's answer, or raises LedgerError if it is not to be believed."""
        name = directory.shard
        with self._lock:
            self.check_identity(directory.cluster_id, name, expected_shard)
            if expected_shard and expected_shard not in self.shards:
                return  # forgotten while it was being read
            if name not in directory.shards:
                raise LedgerError(f"{name} is not among the cluster's shards")
            self.cluster_id = directory.cluster_id
            if directory != self._directories.get(name):
                self._directories[name] = directory
                self._drawn = None
            # The shard's rows replace its redirects, which a failover may even have undone.
            self._redirects = {b: said for b, said in self._redirects.items() if said[0] != name}
            self.shards = {**self.shards, **directory.shards}
            if unlisted := self.shards.keys() - directory.shards.keys():
                self._forget(unlisted - self._shards_in_use())

    def _shards_in_use(self) -> set[str]:
        """One ledger's list may lag, so a shard is kept for as long as a bucket leads to it."""
        routes = [route for bucket in self.map.rules if (route := self.route(bucket))]
        return {route.shard for route in routes} | {r.handover.source for r in routes if r.handover}

    def _forget(self, names: set[str]) -> None:
        self.shards = {name: shard for name, shard in self.shards.items() if name not in names}
        for name in names & self._directories.keys():
            del self._directories[name]
            self._drawn = None

    def _draw(self) -> tuple[ShardMap, dict[int, Route]]:
        with self._lock:
            if self._drawn is None:
                shard_map = map_of(self._directories.values())
                self._drawn = shard_map, self._routes(shard_map)
            return self._drawn

    def _routes(self, shard_map: ShardMap) -> dict[int, Route]:
        rows = (row for directory in self._directories.values() for row in directory.buckets.values())
        # A retired row is a forwarding address, for when the new owner has not been read since.
        routes = {
            row.id: Route(row.peer, row.epoch)
            for row in sorted(rows, key=lambda row: row.epoch)
            if row.state == "retired" and row.peer
        }
        routes |= {bucket: Route(h.target, h.epoch, h) for bucket, h in shard_map.handovers.items()}
        return routes | {bucket: Route(row.shard, row.epoch) for bucket, row in shard_map.owners.items()}
