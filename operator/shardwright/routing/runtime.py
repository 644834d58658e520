"""Lets one body of coroutines serve both threads and asyncio.

Under `Threads` every await blocks instead of suspending, so `run_blocking` needs no event loop.
"""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
Work = Coroutine[Any, Any, T]


async def settle(result: Awaitable[T] | T) -> T:
    """The result of a call that psycopg has in both a blocking and an async form."""
    return await result if inspect.isawaitable(result) else result


def run_blocking(work: Work[T]) -> T:
    try:
        work.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    work.close()
    raise RuntimeError("blocking code awaited something that needs an event loop")


class Flag(Protocol):
    def set(self) -> None: ...

    def is_set(self) -> bool: ...

    async def wait_up_to(self, seconds: float) -> None: ...


class Runtime(Protocol):
    def flag(self) -> Flag: ...

    def spawn(self, work: Work[None]) -> None:
        """Runs the work in the background."""

    def callback(self, function: Callable[..., Work[Any]]) -> Callable[..., Any]:
        """The function in the form that this runtime's libraries call."""

    async def stop(self) -> None:
        """Gives up the background work."""


class _ThreadFlag(threading.Event):
    async def wait_up_to(self, seconds: float) -> None:
        self.wait(min(seconds, threading.TIMEOUT_MAX))


class Threads:
    def flag(self) -> Flag:
        return _ThreadFlag()

    def spawn(self, work: Work[None]) -> None:
        threading.Thread(target=run_blocking, args=[work], name="shardwright", daemon=True).start()

    def callback(self, function: Callable[..., Work[Any]]) -> Callable[..., Any]:
        return lambda *args, **kwargs: run_blocking(function(*args, **kwargs))

    async def stop(self) -> None:
        """A thread cannot be cancelled. Each ends by itself, within its own timeouts."""


class _TaskFlag(asyncio.Event):
    async def wait_up_to(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.wait()


class Tasks:
    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def flag(self) -> Flag:
        return _TaskFlag()

    def spawn(self, work: Work[None]) -> None:
        task = asyncio.create_task(work, name="shardwright")
        self._running.add(task)
        task.add_done_callback(self._running.discard)

    def callback(self, function: Callable[..., Work[Any]]) -> Callable[..., Any]:
        return function

    async def stop(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)
