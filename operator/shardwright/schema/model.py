"""Files, the statements and steps that they are cut into, and what callers are told about them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Scope = Literal["bucket", "public"]
"""Where a statement runs: in every bucket, or once per shard."""


@dataclass(frozen=True)
class Migration:
    name: str
    text: str


@dataclass(frozen=True)
class Pending:
    buckets: bool
    """Whether `migrate` has work to do."""
    shards: tuple[str, ...]
    """Shards whose `public` is behind the cluster's. They need `prepare_shards` before any move."""
    applied: str | None
    """The last file that every bucket has in full."""


@dataclass(frozen=True)
class Migrated:
    applied: tuple[str, ...] = ()
    """The files that this run finished, in order."""
    warnings: tuple[str, ...] = ()
    """What those files declare that holds less widely than in one database, each with file and line."""


@dataclass(frozen=True)
class Statement:
    line: int
    sql: str
    """As written, but for `public.` before the names of what lives in buckets."""


@dataclass(frozen=True)
class Step:
    """A row of `shardwright.steps`."""

    number: int
    file: str
    scope: Scope
    statements: tuple[Statement, ...]
    ends_file: bool
    repairs: Mapping[int, tuple[Statement, ...]] = field(default_factory=dict)
    """The steps that this one corrects, each with what a bucket that took it runs instead."""


def place(file: str, line: int | None) -> str:
    return f"{file}, line {line}" if line else file
