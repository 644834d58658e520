"""What the steps of a pass share, and what one pass leaves for the next."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, ParamSpec, TypeVar

from shardwright.controller.cache import Cache
from shardwright.controller.findings import Findings
from shardwright.controller.kube import Kind, Kube
from shardwright.schema import Migration, SchemaError
from shardwright.spec import ShardedCluster
from shardwright.workloads import Manifest

P = ParamSpec("P")
T = TypeVar("T")


class ClusterKey(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True)
class Images:
    mover: str
    postgres: str


class MigrationFailure(NamedTuple):
    files: tuple[Migration, ...]
    error: SchemaError
    retry_at: float


class Memory:
    """Kept for as long as one resource exists. Losing it costs some repeated work, and nothing else."""

    def __init__(self, uid: str, cache: Cache, wake: Callable[[], None]) -> None:
        self.uid = uid
        self.cache = cache
        self.wake = wake
        self.applied: dict[tuple[Kind, str], tuple[Manifest, Manifest]] = {}
        """The manifest last applied to each child, and the content that this gave it."""
        self.primaries: dict[str, str] = {}
        self.visited_standbys: set[tuple[str, int | None]] = set()
        self.tasks: dict[str, asyncio.Task[Any]] = {}
        self.failed_migration: MigrationFailure | None = None
        self.applying_first_schema = False
        self.directory = TemporaryDirectory(prefix="shardwright-")
        self.progress_at = time.monotonic()
        self._first_seen: dict[Hashable, float] = {}
        self._seen_now: dict[Hashable, float] = {}
        # Its own, so that a cluster whose servers hang uses up no other's threads.
        self._threads = ThreadPoolExecutor(4)

    @property
    def ca_file(self) -> Path:
        return Path(self.directory.name, "ca.crt")

    async def in_thread(self, call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, partial(call, *args, **kwargs))

    def start(self, name: str, work: Coroutine[Any, Any, Any]) -> None:
        """Runs work that outlasts the pass. A later pass finds it in `tasks`."""
        self.tasks[name] = asyncio.create_task(work)
        self.tasks[name].add_done_callback(lambda _: self.wake())

    def seconds_of(self, symptom: Hashable) -> float:
        """How long every pass has asked about this symptom."""
        now = time.monotonic()
        return now - self._seen_now.setdefault(symptom, self._first_seen.get(symptom, now))

    def had(self, symptom: Hashable) -> bool:
        return symptom in self._first_seen

    def begin_pass(self) -> None:
        self._first_seen, self._seen_now = self._seen_now, {}

    def close(self) -> None:
        for task in self.tasks.values():
            task.cancel()
        self._threads.shutdown(wait=False, cancel_futures=True)
        self.directory.cleanup()


@dataclass
class Pass:
    kube: Kube
    images: Images
    memory: Memory
    log: logging.LoggerAdapter[logging.Logger]
    resource: Manifest
    cluster: ShardedCluster
    spec_is_valid: bool
    """If not, `cluster` holds only the parts that are, and nothing may be built from it."""
    objects: dict[Kind, dict[str, Manifest]] = field(default_factory=dict)
    """The cluster's labelled objects, by kind and name."""
    findings: Findings = field(default_factory=Findings)

    async def in_thread(self, call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await self.memory.in_thread(call, *args, **kwargs)
        finally:
            self.memory.progress_at = time.monotonic()
