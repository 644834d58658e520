"""What the spec wants of moves, and the limits that it cannot change."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

MAX_BUCKETS_PER_MOVE = 64
"""A move creates its buckets' tables in one transaction, and a failure repeats its whole copy."""

MOST_FAILED_COPIES = 3
"""Then a move is halved, which shortens its copy and singles out a bucket that cannot be copied."""


@dataclass(frozen=True)
class Policy:
    shards: Sequence[str]
    rollback_window: timedelta = timedelta(minutes=15)
    paused: bool = False
    max_concurrent_moves: int = 2
    max_bytes_per_second: int | None = None
    hold_copies: bool = False
    """A migration is waiting."""
    may_plan: bool = True

    @property
    def preempts(self) -> bool:
        """Whether moves must make way for the migration that is held up by them."""
        return self.hold_copies and self.paused
