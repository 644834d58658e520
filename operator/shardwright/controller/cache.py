"""Spares the API server the reads whose answers no watch has seen change."""

import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")

# Below the period of the resync, which so depends on no watch.
_LIFE_SECONDS = 15


class Cache:
    """Answers by kind of object. A kind's are dropped when one of them changes, or is written to."""

    def __init__(self) -> None:
        self._answers: dict[str, dict[Hashable, tuple[float, Any]]] = defaultdict(dict)

    async def read(self, kind: str, question: Hashable, ask: Callable[[], Awaitable[T]]) -> T:
        # If the kind is dropped while the answer is on its way, the answer goes with it.
        answers, now = self._answers[kind], time.monotonic()
        if question not in answers or answers[question][0] + _LIFE_SECONDS < now:
            answers[question] = now, await ask()
        answer: T = answers[question][1]
        return answer

    def drop(self, *kinds: str) -> None:
        for kind in kinds:
            self._answers.pop(kind, None)

    def clear(self) -> None:
        self._answers.clear()
