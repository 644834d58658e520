"""The map: what the ledgers' rows, taken together, say about keys, buckets and owners."""

from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from shardwright.keys.hashing import partition_hash
from shardwright.keys.key import Key, KeySpec
from shardwright.keys.rule import Rule

BucketState = Literal["incoming", "ready", "active", "retired"]


def schema_name(bucket: int) -> str:
    return f"bucket_{bucket:04d}"


@dataclass(frozen=True)
class BucketRow:
    """One shard's record of one bucket."""

    id: int
    shard: str
    state: BucketState
    epoch: int
    rule: Rule
    group: str = "main"
    peer: str | None = None
    """Where a retired bucket went, or where an incoming or ready one comes from."""
    successors: tuple[int, ...] = ()
    link: str | None = None
    """The pair of streams that keeps a second copy of the bucket, during a move and its way back."""
    schema_steps: int = 0


@dataclass(frozen=True)
class Handover:
    """A flip past its commit point: the source has retired the bucket and the target must activate it."""

    bucket: int
    epoch: int
    source: str
    target: str


class ShardMap:
    """Built from any subset of the shards, read at any times. Unknown owners are simply absent."""

    def __init__(self, key: KeySpec, rows: Iterable[BucketRow]) -> None:
        self.key = key
        self.rules: dict[int, Rule] = {}
        self.owners: dict[int, BucketRow] = {}
        self.handovers: dict[int, Handover] = {}
        self.contested: dict[int, list[str]] = {}
        """Buckets that several shards call active. Lasting only if a volume was put back to an old state."""
        by_bucket: dict[int, list[BucketRow]] = {}
        for row in rows:
            by_bucket.setdefault(row.id, []).append(row)
        for bucket, records in sorted(by_bucket.items()):
            if not any(row.successors for row in records):
                self._settle(bucket, records)
        self._by_remainder = {(r.modulus, r.remainder): b for b, r in self.rules.items() if r.modulus}
        self._moduli = sorted({rule.modulus for rule in self.rules.values() if rule.modulus})
        self._unhashed = {bucket: rule for bucket, rule in self.rules.items() if not rule.modulus}

    def _settle(self, bucket: int, records: list[BucketRow]) -> None:
        self.rules[bucket] = max(records, key=lambda row: row.epoch).rule
        # A ready row proves nothing: its flip may have been abandoned.
        epoch = max((row.epoch for row in records if row.state != "ready"), default=0)
        if len(claimants := [row.shard for row in records if row.state == "active"]) > 1:
            self.contested[bucket] = sorted(claimants)
        current = [row for row in records if row.epoch == epoch]
        if owner := next((row for row in current if row.state == "active"), None):
            self.owners[bucket] = owner
            return
        retired = {(row.shard, row.peer) for row in current if row.state == "retired"}
        for row in current:
            if row.state == "ready" and row.peer and (row.peer, row.shard) in retired:
                self.handovers[bucket] = Handover(bucket, epoch, source=row.peer, target=row.shard)

    def bucket_of(self, key: Key) -> int | None:
        """The bucket of a parsed key, or None if no shard that was read knows its rule."""
        hashed = partition_hash(key)
        for modulus in self._moduli:
            bucket = self._by_remainder.get((modulus, hashed % modulus))
            if bucket is not None and key not in self.rules[bucket].excluded:
                return bucket
        return next((bucket for bucket, rule in self._unhashed.items() if rule.admits(key)), None)

    @property
    def layout(self) -> dict[int, str]:
        """Bucket to shard, counting a handover as done, since nothing can stop it."""
        owned = {bucket: row.shard for bucket, row in self.owners.items()}
        return owned | {bucket: handover.target for bucket, handover in self.handovers.items()}

    @property
    def complete(self) -> bool:
        """Whether every possible key has a bucket, and every bucket a shard."""
        hashed_share = sum(Fraction(1, rule.modulus) for rule in self.rules.values() if rule.modulus)
        return hashed_share == 1 and self.layout.keys() == self.rules.keys()
