"""A plan: where every bucket ends up, and which of them must move to get there."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self


def shard_names(count: int, group: str = "main") -> list[str]:
    return [f"{group}-{index}" for index in range(count)]


@dataclass(frozen=True)
class Transfer:
    """All the buckets that go from one shard to another."""

    source: str
    target: str
    buckets: tuple[int, ...]


@dataclass(frozen=True)
class Plan:
    transfers: tuple[Transfer, ...]
    after: Mapping[int, str]
    """Bucket to shard, once the transfers are done."""

    @classmethod
    def between(cls, before: Mapping[int, str], after: Mapping[int, str]) -> Self:
        moving: dict[tuple[str, str], list[int]] = {}
        for bucket, source in sorted(before.items()):
            if after[bucket] != source:
                moving.setdefault((source, after[bucket]), []).append(bucket)
        # Shorter names first, so that main-2 comes before main-10.
        pairs = sorted(moving, key=lambda pair: [(len(name), name) for name in pair])
        return cls(tuple(Transfer(*pair, tuple(moving[pair])) for pair in pairs), dict(sorted(after.items())))

    @property
    def id(self) -> str:
        """A digest of where the buckets end up, so it stays the same while the plan is carried out."""
        return hashlib.sha256(json.dumps(sorted(self.after.items())).encode()).hexdigest()[:8]

    @property
    def moved(self) -> int:
        """How many buckets move."""
        return sum(len(transfer.buckets) for transfer in self.transfers)
