"""What the schedule can ask for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from shardwright.keys import Handover


@dataclass(frozen=True)
class OrderMove:
    source: str
    target: str
    epochs: Mapping[int, int]
    """Of each bucket to move."""
    max_bytes_per_second: int | None = None


@dataclass(frozen=True)
class OrderMoves:
    moves: Sequence[OrderMove]
    to_copy: Mapping[tuple[str, str], Sequence[int]]
    """All that the plan has yet to copy, by source and target. If any of it cannot travel, no move is ordered."""


@dataclass(frozen=True)
class CancelMove:
    source: str
    move: str
    why: str


@dataclass(frozen=True)
class SteerMove:
    source: str
    move: str
    paused: bool
    max_bytes_per_second: int | None


@dataclass(frozen=True)
class CloseLink:
    link: str
    shards: Sequence[str]
    """Those of its two shards that answer."""
    why: str
    broken: bool = False


@dataclass(frozen=True)
class Tidy:
    shard: str
    """It has stray slots, or sessions of a mover that has stopped."""


Action = Handover | OrderMoves | CancelMove | SteerMove | CloseLink | Tidy
