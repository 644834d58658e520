"""The part of a ledger that every client may read, and the statements that clients send. No I/O."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from shardwright.keys import BucketRow, KeySpec, Rule, ShardMap
from shardwright.ledger.errors import LedgerError

FORMAT_VERSION = 1

READ_DIRECTORY = "SELECT shardwright.directory()"
HANDOVER_TOKEN = "SELECT shardwright.handover_token(%s::integer, %s::bigint, %s)"
"""On a handover's source, with its bucket, epoch and target. NULL means not yet."""
ACTIVATE = "SELECT shardwright.activate(%s::integer, %s::bigint, %s::uuid)"
"""On a handover's target, in READ COMMITTED, with its bucket, epoch and token."""


@dataclass(frozen=True)
class Shard:
    name: str
    host: str
    port: int = 5432
    group: str = "main"
    replicated: bool = False
    """Whether the shard is meant to have a synchronous standby."""
    capacity_bytes: int | None = None


@dataclass(frozen=True)
class Directory:
    cluster_id: UUID
    shard: str
    key: KeySpec
    shards: Mapping[str, Shard]
    buckets: Mapping[int, BucketRow]


def parse_directory(document: Mapping[str, Any]) -> Directory:
    """Reads the result of READ_DIRECTORY."""
    identity = document["identity"]
    if identity["format_version"] > FORMAT_VERSION:
        raise LedgerError(
            f"the ledger of {identity['shard']} has format {identity['format_version']}, and this release "
            f"of Shardwright reads up to format {FORMAT_VERSION}: upgrade Shardwright"
        )
    key = KeySpec(identity["key_column"], identity["key_type"], identity["key_strategy"])
    return Directory(
        cluster_id=UUID(identity["cluster_id"]),
        shard=identity["shard"],
        key=key,
        shards={shard["name"]: Shard(**shard) for shard in document["shards"]},
        buckets={row["id"]: _parse_bucket(row, identity["shard"], key) for row in document["buckets"]},
    )


def _parse_bucket(row: Mapping[str, Any], shard: str, key: KeySpec) -> BucketRow:
    rule = Rule(
        modulus=row["modulus"],
        remainder=row["remainder"],
        keys=None if row["keys"] is None else frozenset(map(key.parse, row["keys"])),
        lower=None if row["lower"] is None else key.parse(row["lower"]),
        upper=None if row["upper"] is None else key.parse(row["upper"]),
        excluded=frozenset(map(key.parse, row["excluded"])),
    )
    return BucketRow(
        id=row["id"],
        shard=shard,
        state=row["state"],
        epoch=row["epoch"],
        rule=rule,
        group=row["group"],
        peer=row["peer"],
        successors=tuple(row["successors"]),
        link=row["link"],
        schema_steps=row["schema_steps"],
    )


def map_of(directories: Iterable[Directory]) -> ShardMap:
    """The map according to one or more shards."""
    first, *others = directories
    return ShardMap(first.key, (row for directory in (first, *others) for row in directory.buckets.values()))
