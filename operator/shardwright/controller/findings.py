"""What a pass has found out about a cluster. Its status is made from this alone."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from shardwright.ledger.survey import Survey
from shardwright.move.schedule import Schedule
from shardwright.workloads import ShardState


@dataclass(frozen=True)
class Note:
    reason: str
    message: str


@dataclass
class Findings:
    problems: list[Note] = field(default_factory=list)
    """What a person must put right."""
    waits: list[Note] = field(default_factory=list)
    """What stands between the cluster and its spec, and will pass by itself."""
    chores: list[Note] = field(default_factory=list)
    """Tidying up, which delays Ready but never takes it back."""
    shards: Mapping[str, ShardState] = field(default_factory=dict)
    survey: Survey | None = None
    """None if the pass ended before the shards were read."""
    founded: bool = False
    schedule: Schedule | None = None
    awaits_first_schema: bool = False
    unserved: str | None = None
    """Why some bucket is not served although the map has an owner for it."""
    last_migration: str | None = None

    def stall(self, reason: str, message: str) -> None:
        self.problems.append(Note(reason, one_line(message)))

    def wait(self, reason: str, message: str) -> None:
        self.waits.append(Note(reason, one_line(message)))


def one_line(text: object) -> str:
    return " ".join(str(text).split())


def in_order(shards: Iterable[str]) -> list[str]:
    """With main-2 before main-10."""
    return sorted(set(shards), key=lambda name: (len(name), name))


def listing(names: Iterable[str], limit: int = 6) -> str:
    *first, last = ordered = in_order(names)
    if len(ordered) > limit:
        first, last = ordered[: limit - 1], f"{len(ordered) - limit + 1} more"
    return f"{', '.join(first)} and {last}" if first else last


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
