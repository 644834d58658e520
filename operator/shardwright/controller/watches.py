"""kopf's part: turning changes into wake-ups. It writes nothing, and leaves no finalizer or annotation."""

import asyncio
import json
from typing import Any

import kopf

from shardwright.controller import kube
from shardwright.controller.context import ClusterKey
from shardwright.controller.kube import Kind, label_of, name_of
from shardwright.controller.workers import Workers
from shardwright.workloads import Manifest, names

_LABELLED = (kube.STATEFUL_SET, kube.POD, kube.JOB, kube.SERVICE)


async def watch(workers: Workers, namespace: str | None, started: asyncio.Event) -> None:
    registry, settings = kopf.OperatorRegistry(), kopf.OperatorSettings()
    settings.scanning.disabled = True
    settings.posting.enabled = False
    settings.networking.connect_timeout = 10
    settings.networking.request_timeout = 30
    settings.watching.server_timeout = 300
    kopf.on.login(registry=registry)(kopf.login_via_client)
    for kind in (kube.CLUSTER, kube.MOVE, kube.CONFIG_MAP, *_LABELLED):
        _register(registry, workers, kind)
    for kind in _LABELLED:
        settings.watching.label_selectors[f"{kind.api_version}/{kind.plural}"] = names.CLUSTER_LABEL
    await kopf.operator(
        registry=registry,
        settings=settings,
        standalone=True,
        clusterwide=namespace is None,
        namespaces=[namespace] if namespace else [],
        ready_flag=started,
    )


def _register(registry: kopf.OperatorRegistry, workers: Workers, kind: Kind) -> None:
    async def enqueue(event: Any, memo: Any, **_: Any) -> None:
        item: Manifest = event["object"]
        seen = essence(kind, item)
        if event["type"] == "MODIFIED" and memo.get("essence") == seen:
            return
        memo["essence"] = seen
        namespace = item["metadata"]["namespace"]
        if cluster := _cluster_of(kind, item):
            workers.wake(ClusterKey(namespace, cluster), kind)
        if kind is kube.CONFIG_MAP:
            workers.wake_readers(namespace, name_of(item))

    kopf.on.event(kind.api_version, kind.plural, id=kind.plural, registry=registry)(enqueue)


def _cluster_of(kind: Kind, item: Manifest) -> str | None:
    if kind is kube.CLUSTER:
        return name_of(item)
    return item["spec"]["cluster"] if kind is kube.MOVE else label_of(item, names.CLUSTER_LABEL)


def essence(kind: Kind, item: Manifest) -> object:
    """What must change for a pass to be worth it: not the operator's own reports, nor Patroni's heartbeats."""
    metadata = item["metadata"]
    annotations = metadata.get("annotations") or {}
    if kind in (kube.CLUSTER, kube.MOVE):
        return metadata["generation"], metadata.get("deletionTimestamp")
    if kind is kube.POD:
        report = json.loads(annotations.get("status", "{}"))
        state = {key: value for key, value in report.items() if not key.endswith(("_location", "_lsn"))}
        return state, metadata.get("deletionTimestamp"), item.get("status")
    if kind is kube.CONFIG_MAP and label_of(item, names.SCOPE_LABEL) and name_of(item).endswith("-leader"):
        return annotations.get("leader")
    return metadata["resourceVersion"]
