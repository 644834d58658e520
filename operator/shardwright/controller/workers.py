"""One worker per cluster. It makes a pass when woken, and from time to time anyway."""

import asyncio
import contextlib
import logging
import time

from shardwright.controller import kube, metrics
from shardwright.controller.cache import Cache
from shardwright.controller.context import ClusterKey, Images, Memory
from shardwright.controller.kube import ApiError, Kind, Kube, is_terminating, name_of
from shardwright.controller.moves import refuse_strays
from shardwright.controller.reconcile import reconcile

log = logging.getLogger(__name__)

_DISCOVERY_SECONDS = 30
# Lets a burst of changes cost one pass.
_REST_SECONDS = 0.3
_MAX_BACKOFF_SECONDS = 15
# Every call to a server has a far shorter timeout.
STALL_SECONDS = 300


class Worker:
    def __init__(self, api: Kube, images: Images, key: ClusterKey) -> None:
        self._cache = Cache()
        self._kube, self._images, self._key = api.with_cache(self._cache), images, key
        self._woken = asyncio.Event()
        self._memory: Memory | None = None
        self._looped_at = time.monotonic()
        self.config_maps: set[str] = set()
        """The migrations' ConfigMaps, which carry no label to find the cluster by."""

    def wake(self, changed: Kind | None = None) -> None:
        if changed:
            self._cache.drop(changed.name)
        self._woken.set()

    def is_stalled(self, now: float) -> bool:
        return now - max(self._looped_at, self._memory.progress_at if self._memory else 0) > STALL_SECONDS

    async def run(self) -> None:
        """Returns once the cluster is gone."""
        failures = 0
        try:
            while True:
                self._woken.clear()
                self._looped_at = time.monotonic()
                try:
                    delay, failures = await self._pass(), 0
                except Exception as error:
                    self._cache.clear()
                    traced = not isinstance(error, ApiError)
                    log.warning("%s: The pass failed: %s", self._key, error, exc_info=traced)
                    metrics.PASS_ERRORS.labels(*self._key).inc()
                    delay, failures = min(2**failures, _MAX_BACKOFF_SECONDS), failures + 1
                if delay is None and not self._woken.is_set():
                    return
                await asyncio.sleep(_REST_SECONDS)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._woken.wait(), (delay or 0) - _REST_SECONDS)
        finally:
            self._forget()

    async def _pass(self) -> float | None:
        resource = await self._kube.get(kube.CLUSTER, *self._key)
        if resource is None or is_terminating(resource):
            if self._memory:
                log.info("%s: Deleted; its volumes and Secrets are kept", self._key)
            self._forget()
            await refuse_strays(self._kube, self._key, await self._kube.list(kube.MOVE, self._key.namespace))
            return None
        if self._memory is None or self._memory.uid != resource["metadata"]["uid"]:
            self._forget()
            self._memory = Memory(resource["metadata"]["uid"], self._cache, self.wake)
        if resource["metadata"]["generation"] != resource.get("status", {}).get("observedGeneration"):
            self._cache.clear()
        sources = resource["spec"].get("schema", {}).get("migrations", ())
        self.config_maps = {source["configMap"] for source in sources}
        with metrics.PASS_SECONDS.labels(*self._key).time():
            return await reconcile(self._kube, self._images, self._memory, resource)

    def _forget(self) -> None:
        if self._memory:
            self._memory.close()
        self._memory = None
        metrics.forget(self._key)


class Workers:
    def __init__(self, api: Kube, images: Images) -> None:
        self._kube, self._images = api, images
        self._running: dict[ClusterKey, tuple[Worker, asyncio.Task[None]]] = {}
        self._stopped = False

    def wake(self, key: ClusterKey, changed: Kind | None = None) -> None:
        if key in self._running:
            self._running[key][0].wake(changed)
        elif not self._stopped:
            worker = Worker(self._kube, self._images, key)
            self._running[key] = worker, asyncio.create_task(self._run(key, worker))

    def wake_readers(self, namespace: str, config_map: str) -> None:
        for key, (worker, _) in self._running.items():
            if key.namespace == namespace and config_map in worker.config_maps:
                worker.wake(kube.CONFIG_MAP)

    def stalled(self) -> list[ClusterKey]:
        return [key for key, (worker, _) in self._running.items() if worker.is_stalled(time.monotonic())]

    async def discover(self, namespace: str | None) -> None:
        """Finds clusters without the watches, which can go silent."""
        while True:
            try:
                for resource in (await self._kube.list(kube.CLUSTER, namespace)).values():
                    key = ClusterKey(resource["metadata"]["namespace"], name_of(resource))
                    if key not in self._running:
                        self.wake(key)
            except ApiError as error:
                log.warning("Could not list the ShardedClusters: %s", error)
            await asyncio.sleep(_DISCOVERY_SECONDS)

    async def stop(self) -> None:
        self._stopped = True
        tasks = [task for _, task in self._running.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _run(self, key: ClusterKey, worker: Worker) -> None:
        try:
            await worker.run()
        finally:
            del self._running[key]
