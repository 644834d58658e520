"""The Lease that lets one replica work at a time.

The holder gives up before any other replica may take over. Each measures on its own clock, so clocks need
not agree. The ledgers stay safe even if two do work at once.
"""

import asyncio
import logging
import math
import time
from datetime import UTC, datetime

from shardwright.controller.kube import LEASE, ApiError, Kube
from shardwright.workloads import Manifest

log = logging.getLogger(__name__)

DURATION_SECONDS = 20
_GIVE_UP_SECONDS = 15
_RENEW_SECONDS = 3
_POLL_SECONDS = 1


class Lease:
    def __init__(self, kube: Kube, namespace: str, name: str, identity: str) -> None:
        self._kube, self._namespace, self._name, self._identity = kube, namespace, name, identity
        self._renewed_at = -math.inf
        self.reachable = False
        """Whether the Lease has been read, and so the API server accepts this replica."""

    def is_held(self) -> bool:
        """False at once in a process that wakes from a freeze, before `hold` has noticed."""
        return time.monotonic() < self._renewed_at + _GIVE_UP_SECONDS

    async def acquire(self) -> None:
        seen: Manifest = {}
        seen_at = time.monotonic()
        while True:
            try:
                lease = await self._read()
                if (spec := lease["spec"]) != seen:
                    if _holder(lease) not in (None, self._identity, seen.get("holderIdentity")):
                        log.info("Waiting for the Lease, which %s holds", _holder(lease))
                    seen, seen_at = spec, time.monotonic()
                expired = time.monotonic() - seen_at > spec.get("leaseDurationSeconds", DURATION_SECONDS)
                if expired or _holder(lease) in (None, self._identity):
                    await self._claim(lease)
                    log.info("Holding the Lease %s/%s", self._namespace, self._name)
                    return
            except ApiError as error:
                log.warning("Could not take the Lease: %s", error)
            await asyncio.sleep(_POLL_SECONDS)

    async def hold(self) -> None:
        """Returns when the Lease is lost."""
        while (left := self._renewed_at + _GIVE_UP_SECONDS - time.monotonic()) > 0:
            try:
                async with asyncio.timeout(left):
                    await asyncio.sleep(_RENEW_SECONDS)
                    lease = await self._read()
                    if _holder(lease) not in (None, self._identity):
                        return
                    await self._claim(lease)
            except (ApiError, TimeoutError) as error:
                log.warning("Could not renew the Lease: %s", str(error) or "timed out")

    async def release(self) -> None:
        try:
            async with asyncio.timeout(5):
                lease = await self._read()
                if _holder(lease) == self._identity:
                    await self._kube.replace(LEASE, lease | {"spec": lease["spec"] | {"holderIdentity": ""}})
        except (ApiError, TimeoutError) as error:
            log.warning("Could not release the Lease, so a successor must wait: %r", error)

    async def _read(self) -> Manifest:
        lease = await self._kube.get(LEASE, self._namespace, self._name)
        self.reachable = True
        metadata = {"name": self._name, "namespace": self._namespace}
        return lease or {
            "apiVersion": LEASE.api_version,
            "kind": LEASE.name,
            "metadata": metadata,
            "spec": {},
        }

    async def _claim(self, lease: Manifest) -> None:
        """Fails if the Lease has changed since it was read."""
        started, now = time.monotonic(), datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = lease["spec"] | {"leaseDurationSeconds": DURATION_SECONDS, "renewTime": now}
        if _holder(lease) != self._identity:
            transitions = spec.get("leaseTransitions", -1) + 1
            spec |= {"holderIdentity": self._identity, "acquireTime": now, "leaseTransitions": transitions}
        write = self._kube.replace if "resourceVersion" in lease["metadata"] else self._kube.create
        await write(LEASE, lease | {"spec": spec})
        self._renewed_at = started


def _holder(lease: Manifest) -> str | None:
    return lease["spec"].get("holderIdentity") or None
