"""Reading and applying the objects that a cluster owns, with no write where nothing has changed."""

import asyncio
from collections.abc import Iterable

from shardwright.controller import kube
from shardwright.controller.context import Pass
from shardwright.controller.kube import ApiError, Kind, is_terminating, label_of, name_of
from shardwright.workloads import Manifest, names

SHARD_KINDS = (kube.STATEFUL_SET, kube.SERVICE, kube.BUDGET, kube.ROLE_BINDING, kube.ROLE, kube.ACCOUNT)
_OBSERVED = (*SHARD_KINDS, kube.CONFIG_MAP, kube.POD, kube.JOB)
_BY_NAME = {kind.name: kind for kind in (*_OBSERVED, kube.MOVE)}


async def observe(run: Pass) -> None:
    namespace, selector = run.cluster.namespace, f"{names.CLUSTER_LABEL}={run.cluster.name}"
    found = await asyncio.gather(
        *(run.kube.cached_list(kind, namespace, labelSelector=selector) for kind in _OBSERVED),
        # Those that someone else made have no label.
        run.kube.cached_list(kube.MOVE, namespace),
    )
    run.objects = dict(zip((*_OBSERVED, kube.MOVE), found, strict=True))
    for kind, name in list(run.memory.applied):
        if name not in run.objects[kind]:
            del run.memory.applied[kind, name]


async def apply_all(run: Pass, manifests: Iterable[Manifest]) -> bool:
    """Stops at the first that cannot be applied, having recorded why."""
    for manifest in manifests:
        if not await apply(run, manifest):
            return False
    return True


async def apply(run: Pass, manifest: Manifest) -> bool:
    kind, name = _BY_NAME[manifest["kind"]], name_of(manifest)
    live = run.objects[kind].get(name) or await run.kube.get(kind, run.cluster.namespace, name)
    if live and not _belongs(run, live):
        run.findings.stall(
            "NameTaken",
            f"{kind.name} {name} exists and is not this cluster's. "
            "Delete it, or give the ShardedCluster another name.",
        )
        return False
    if live and is_terminating(live):
        run.findings.wait("Replacing", f"Waiting for the old {kind.name} {name} to be deleted")
        return False
    if live and run.memory.applied.get((kind, name)) == (manifest, _content(live)):
        return True
    try:
        applied = await run.kube.apply(kind, manifest)
    except ApiError as error:
        record_refusal(run, kind, name, error)
        return False
    if live is None or _content(applied) != _content(live):
        run.log.info("%s %s %s", "Updated" if live else "Created", kind.name, name)
    run.objects[kind][name] = applied
    run.memory.applied[kind, name] = (manifest, _content(applied))
    return True


def record_refusal(run: Pass, kind: Kind, name: str, error: ApiError) -> None:
    """Raises the error again if it is not a refusal."""
    if not error.refused:
        raise error
    run.findings.stall("Rejected", f"Kubernetes refuses {kind.name} {name}: {error}")


def _belongs(run: Pass, item: Manifest) -> bool:
    owners = {owner["uid"] for owner in item["metadata"].get("ownerReferences", ())}
    return label_of(item, names.CLUSTER_LABEL) == run.cluster.name or run.cluster.metadata.uid in owners


def _content(item: Manifest) -> Manifest:
    """The parts that an apply sets."""
    metadata = {key: item["metadata"].get(key) for key in ("uid", "labels", "ownerReferences")}
    body = {key: value for key, value in item.items() if key not in ("apiVersion", "kind", "status")}
    return body | {"metadata": metadata}
