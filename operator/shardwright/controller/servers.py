"""Running each shard's pods: its objects, changes to spec.postgres, and pods that cannot start."""

import asyncio
import ssl
from collections.abc import Collection
from datetime import UTC, datetime

import aiohttp
import psycopg

from shardwright.controller import children, kube, pods
from shardwright.controller.context import Pass
from shardwright.controller.credentials import Credentials, claims_of
from shardwright.controller.databases import Databases
from shardwright.controller.findings import listing
from shardwright.controller.kube import label_of
from shardwright.ledger.connection import scalar
from shardwright.workloads import (
    Manifest,
    Member,
    ShardState,
    names,
    next_step,
    read_shard,
    shard_manifests,
    wanted_replicas,
)
from shardwright.workloads.patroni import LOOP_SECONDS
from shardwright.workloads.rollout import OLDEST_WAL_QUERY, CallPatroni, DeletePod, PatchConfigMap, Step

# How long a symptom may last before it counts as more than a pod on its way up.
_PATIENCE_SECONDS = 20
_NO_PRIMARY_SECONDS = 600
_FAILED = ("start failed", "restart failed", "crashed")

_UNUSED_PARAMETERS = """SELECT array_agg(wanted ORDER BY wanted) FROM unnest(%s::text[]) wanted
    WHERE lower(wanted) NOT IN (SELECT lower(name) FROM pg_file_settings WHERE name IS NOT NULL AND error IS NULL)"""


def running(run: Pass) -> set[str]:
    """The shards that have any of their objects."""
    items = (item for kind in children.SHARD_KINDS for item in run.objects[kind].values())
    return {shard for item in items if (shard := _shard_of(item))}


def state_of(run: Pass, shard: str) -> ShardState:
    stateful_set = run.objects[kube.STATEFUL_SET].get(names.shard_object(run.cluster, shard))
    return read_shard(
        run.cluster, shard, stateful_set, _pods_of(run, shard), run.objects[kube.CONFIG_MAP].values()
    )


async def apply(run: Pass, shard: str) -> bool:
    state = state_of(run, shard)
    if state.replicas is None and not state.members:
        claims = sorted(await claims_of(run, shard))
        if not claims:
            await forget_history(run, shard)
        elif not state.initialized and not claims[-1].endswith("-0"):
            run.findings.stall(
                "PrimaryUnknown",
                f"Patroni's ConfigMaps of {shard} are gone, so nothing says which of its volumes is current. "
                f"Restore them, or keep only the last primary's volume, as the claim whose name ends in -0.",
            )
            return False
    elif state.all_empty and not state.initialized and _lasts(run, ("never initialised", shard)):
        await forget_history(run, shard)  # a pod died in initdb, and the others would wait for it for ever
    replicas = wanted_replicas(run.cluster, state_of(run, shard))
    return await children.apply_all(run, shard_manifests(run.cluster, shard, run.images.postgres, replicas))


async def forget_history(run: Pass, shard: str) -> None:
    """Lets Patroni start a new database on a shard that has no data left."""
    for name in names.patroni_config_maps(run.cluster, shard):
        if item := run.objects[kube.CONFIG_MAP].pop(name, None):
            run.log.info("Deleting ConfigMap %s, whose shard has no data", name)
            await run.kube.delete(kube.CONFIG_MAP, item)


async def stop(run: Pass, shard: str) -> None:
    """Keeps the claims, and Patroni's record of which of them is current."""
    run.log.info("Stopping %s, which owns nothing", shard)
    for kind in children.SHARD_KINDS:
        for item in run.objects[kind].values():
            if _shard_of(item) == shard:
                await run.kube.delete(kind, item)


async def roll_out(
    run: Pass, credentials: Credentials, databases: Databases, shards: Collection[str]
) -> None:
    """Takes each shard one step closer to spec.postgres."""
    states = run.findings.shards
    # A lone pod has no standby to try a change on, so the shards take turns, and a bad one stops at the first.
    someone_is_down = any(state.primary is None and not state.volumes_lost for state in states.values())
    for shard in shards:
        state = states[shard]
        # Someone's maintenance: putting the configuration back would end it under their hands.
        if (state.configuration or {}).get("pause"):
            run.findings.wait(
                "PatroniPaused",
                f"Patroni is paused on {shard}, which will not fail over or be updated until `patronictl resume`",
            )
            continue
        step = next_step(run.cluster, state, datetime.now(UTC), await _oldest_wal(run, databases, state))
        if step is None:
            await _check_parameters(run, databases, state)
            continue
        # The next step may stop a pod, so it is decided on a new reading.
        run.memory.cache.drop(kube.POD.name, kube.CONFIG_MAP.name, kube.STATEFUL_SET.name)
        if isinstance(step, DeletePod | CallPatroni) and state.primary and not state.standbys:
            if someone_is_down or _is_restarting(run):
                run.findings.wait("Updating", f"{shard} waits its turn to restart")
                continue
            someone_is_down = True
        run.findings.wait("Updating" if state.initialized else "Starting", step.message)
        await _take(run, credentials, shard, step)


async def diagnose(run: Pass, shard: str) -> None:
    """Says why a shard is short of pods, if it is."""
    state, instances, now = run.findings.shards[shard], run.cluster.spec.postgres.instances, datetime.now(UTC)
    members = {member.name: member for member in state.members}
    hints = []
    for pod in _pods_of(run, shard):
        member = members[kube.name_of(pod)]
        # A pod that is about to be replaced says nothing about the present spec.
        if member.serving or member.outdated or not state.template_observed:
            continue
        if stuck := pods.why_stuck(pod, now):
            run.findings.stall(stuck.reason, stuck.message)
        elif hint := pods.why_pending(pod):
            hints.append(hint)
        elif _fails_to_start(run, member):
            run.findings.stall(
                "PodFailing",
                f"PostgreSQL does not start in pod {member.name}. Check spec.postgres.parameters and "
                f"resources; `kubectl logs {member.name}` has the cause.",
            )
    if len(members) < (state.replicas or 0) and _lasts(
        run, ("pods missing", shard, run.cluster.metadata.generation)
    ):
        await report_refused_pods(run, run.objects[kube.STATEFUL_SET][names.shard_object(run.cluster, shard)])

    if state.current_volumes_lost and _lasts(run, ("current volumes lost", shard)):
        run.findings.stall(
            "DataMissing",
            f"The volume of {listing(state.may_lead)} came up empty, and the standbys of {shard} had fallen "
            "behind. Restore that volume; or accept losing their missed writes, with `patronictl failover`.",
        )
    if state.primary is None:
        reason, news = ("NoPrimary", "has no primary") if state.initialized else ("Starting", "is starting")
        if run.memory.seconds_of(("no primary", shard)) > _NO_PRIMARY_SECONDS:
            run.findings.stall(
                "NoPrimary", f"{shard} has had no primary for ten minutes: its pods' logs say why."
            )
    elif state.ready_instances < instances:
        reason, news = "Starting", f"has {state.ready_instances} of {instances} pods ready"
    elif instances > 1 and not state.synchronous:
        reason, news = "Starting", "waits for its standby to catch up"
    else:
        return
    run.findings.wait(reason, f"{shard} {news}" + (f" ({hints[0]})" if hints else ""))


def _fails_to_start(run: Pass, member: Member) -> bool:
    """Patroni tries again and again, so "starting" continues a failure. Alone, it may be a long recovery."""
    symptom = ("start failed", member.name, run.cluster.metadata.generation)
    failing = member.state in _FAILED or (member.state == "starting" and run.memory.had(symptom))
    return failing and _lasts(run, symptom)


async def report_refused_pods(run: Pass, owner: Manifest) -> None:
    """Why a quota or an admission rule refuses a pod is told only in Events."""
    selector = f"involvedObject.uid={owner['metadata']['uid']},reason=FailedCreate"
    if events := await run.kube.cached_list(kube.EVENT, run.cluster.namespace, fieldSelector=selector):
        latest = max(events.values(), key=lambda event: event.get("lastTimestamp") or "")
        run.findings.stall("Rejected", f"Kubernetes refuses a pod: {latest['message']}")


async def is_alone(run: Pass, shard: str, address: str) -> bool:
    """Whether, by Patroni's records now, the leader is at this address and no standby may replace it."""
    stores = names.patroni_config_maps(run.cluster, shard)
    found = [
        await run.kube.get(kube.CONFIG_MAP, run.cluster.namespace, n) for n in (stores.sync, stores.leader)
    ]
    state = read_shard(run.cluster, shard, None, [], filter(None, found))
    leader = run.objects[kube.POD].get(state.lock_holder or "", {})
    is_there = {"ip": address} in leader.get("status", {}).get("podIPs", [])
    # Until the record names the leader, Patroni may still promote any standby.
    return is_there and state.last_leader == state.lock_holder and not state.promotable


def _shard_of(item: Manifest) -> str | None:
    return label_of(item, names.SHARD_LABEL)


def _pods_of(run: Pass, shard: str) -> list[Manifest]:
    selector = names.shard_selector(run.cluster, shard).items()
    return [pod for pod in run.objects[kube.POD].values() if selector <= pod["metadata"]["labels"].items()]


def _lasts(run: Pass, symptom: object) -> bool:
    return run.memory.seconds_of(symptom) > _PATIENCE_SECONDS


async def _oldest_wal(run: Pass, databases: Databases, state: ShardState) -> int | None:
    if state.primary is None or not any(s.running and not s.streaming for s in state.standbys):
        return None
    try:
        return int(await databases.on(state.shard, scalar, OLDEST_WAL_QUERY))
    except psycopg.Error:
        return None


async def _check_parameters(run: Pass, databases: Databases, state: ShardState) -> None:
    """Patroni leaves out a setting that PostgreSQL would refuse, and says so only in its log."""
    parameters = list(run.cluster.spec.postgres.parameters)
    survey = run.findings.survey
    if not parameters or survey is None or state.shard not in survey.ledgers:
        return
    try:
        unused = await databases.on(state.shard, scalar, _UNUSED_PARAMETERS, [parameters])
    except psycopg.Error as error:
        run.findings.wait("Updating", f"Could not check the settings of {state.shard}: {error}")
        return
    if unused and _lasts(run, ("parameters", state.shard, run.cluster.metadata.generation)):
        run.findings.stall(
            "InvalidParameter",
            f"PostgreSQL does not accept {', '.join(unused)}: "
            "correct the name or the value in spec.postgres.parameters.",
        )
    elif unused:
        run.findings.wait("Updating", f"Waiting for {state.shard} to load {', '.join(unused)}")


def _is_restarting(run: Pass) -> bool:
    return any(name.startswith("patroni") and not task.done() for name, task in run.memory.tasks.items())


async def _take(run: Pass, credentials: Credentials, shard: str, step: Step) -> None:
    call = run.memory.tasks.get(f"patroni {shard}")
    if call and not call.done():
        return
    if isinstance(step, PatchConfigMap):
        await run.kube.patch(kube.CONFIG_MAP, run.objects[kube.CONFIG_MAP][step.name], step.patch)
    elif isinstance(step, DeletePod):
        await run.kube.delete(kube.POD, run.objects[kube.POD][step.name])
    elif isinstance(step, CallPatroni):
        run.memory.start(f"patroni {shard}", _call_patroni(run, credentials, step))
    else:
        return
    run.log.info("%s", step.message)


async def _call_patroni(run: Pass, credentials: Credentials, step: CallPatroni) -> None:
    login = aiohttp.BasicAuth(names.PATRONI_USER, credentials.passwords[names.PATRONI_USER]).encode()
    tls = ssl.create_default_context(cafile=run.memory.ca_file)
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=120, connect=5)) as session,
            session.post(
                step.url,
                json=step.body,
                headers={"Authorization": login},
                ssl=tls,
                server_hostname=step.server_name,
            ) as response,
        ):
            if response.status not in (200, 202, 503):
                run.log.warning("Patroni answered %s with: %s", step.url, await response.text())
    except (aiohttp.ClientError, TimeoutError) as error:
        run.log.warning("Patroni did not answer %s: %s", step.url, str(error) or "timed out")
    # The pod reports the outcome only on Patroni's next round.
    await asyncio.sleep(LOOP_SECONDS)
