"""The operator's process: its HTTP endpoints, its Lease, and the workers that run while it holds that."""

import asyncio
import logging
import signal
from dataclasses import dataclass

from aiohttp import web
from prometheus_client.aiohttp import make_aiohttp_handler

from shardwright.controller import metrics
from shardwright.controller.context import Images
from shardwright.controller.kube import Kube
from shardwright.controller.lease import Lease
from shardwright.controller.watches import watch
from shardwright.controller.workers import STALL_SECONDS, Workers

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
    images: Images
    namespace: str | None
    lease_namespace: str
    identity: str
    port: int

    @property
    def lease_name(self) -> str:
        return f"shardwright-{self.namespace}" if self.namespace else "shardwright"


async def run(settings: Settings) -> int:
    """Returns the exit status. The caller must then exit at once, since threads may still be at work."""
    stop = asyncio.Event()
    _stop_on_signals(stop)
    api = await Kube.connect()
    lease = Lease(api, settings.lease_namespace, settings.lease_name, settings.identity)
    workers = Workers(api.writing_only_while(lease.is_held), settings.images)
    runner = web.AppRunner(_endpoints(lease, workers), access_log=None)
    await runner.setup()
    await web.TCPSite(runner, port=settings.port).start()

    stopping = asyncio.create_task(stop.wait())
    leading = asyncio.create_task(_lead(settings, lease, workers, stop))
    await asyncio.wait([stopping, leading], return_when=asyncio.FIRST_COMPLETED)
    if leading.done():
        leading.result()
    leading.cancel()
    await workers.stop()
    await lease.release()
    log.info("Stopped")
    return 0 if stop.is_set() else 1


async def _lead(settings: Settings, lease: Lease, workers: Workers, stop: asyncio.Event) -> None:
    await lease.acquire()
    metrics.LEADER.set(1)
    log.info("Managing %s", f"namespace {settings.namespace}" if settings.namespace else "all namespaces")
    started = asyncio.Event()
    holding = asyncio.create_task(lease.hold())
    discovering = asyncio.create_task(workers.discover(settings.namespace))
    watching = asyncio.create_task(watch(workers, settings.namespace, started))
    # kopf takes the signals as it starts, and would spend seconds on winding down.
    reclaiming = asyncio.create_task(started.wait())
    reclaiming.add_done_callback(lambda _: _stop_on_signals(stop))
    try:
        [ended, *_], _ = await asyncio.wait([holding, discovering, watching], return_when="FIRST_COMPLETED")
    finally:
        holding.cancel()
    why = "The Lease was lost" if ended is holding else "Watching has ended"
    log.error("%s, so this replica exits", why, exc_info=ended.exception())


def _stop_on_signals(stop: asyncio.Event) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)


def _endpoints(lease: Lease, workers: Workers) -> web.Application:
    async def healthz(_: web.Request) -> web.Response:
        if stalled := ", ".join(map(str, workers.stalled())):
            log.error("No progress on %s for %d s", stalled, STALL_SECONDS)
            return web.Response(status=503, text=f"reconciling has stalled: {stalled}\n")
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        if lease.reachable:
            return web.Response(text="ok\n")
        return web.Response(status=503, text="the Lease has not been read yet\n")

    app = web.Application()
    app.add_routes(
        [
            web.get("/healthz", healthz),
            web.get("/readyz", readyz),
            web.get("/metrics", make_aiohttp_handler()),
        ]
    )
    return app
