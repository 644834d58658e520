"""One pass over one cluster: observe, decide, act, report. Any pass may be the last, or be repeated."""

import logging
from collections.abc import MutableMapping
from contextlib import closing
from datetime import UTC, datetime
from typing import Any

import psycopg

from shardwright.controller import (
    children,
    credentials,
    events,
    kube,
    ledgers,
    membership,
    metrics,
    migrations,
    moves,
    servers,
    standbys,
)
from shardwright.controller.context import ClusterKey, Images, Memory, Pass
from shardwright.controller.credentials import Credentials
from shardwright.controller.databases import Databases
from shardwright.controller.findings import Note, in_order, listing
from shardwright.controller.kube import ApiError, Kube
from shardwright.controller.salvage import read_spec
from shardwright.controller.status import cluster_status, condition, holds, open_moves
from shardwright.controller.transitions import transitions
from shardwright.ledger.survey import Survey
from shardwright.spec.status import ClusterStatus
from shardwright.workloads import CredentialsError, Manifest, cluster_manifests

BUSY_SECONDS = 1
WATCHFUL_SECONDS = 5
SETTLED_SECONDS = 20


class _ClusterLog(logging.LoggerAdapter[logging.Logger]):
    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, MutableMapping[str, Any]]:
        return f"{(self.extra or {})['cluster']}: {msg}", kwargs


async def reconcile(api: Kube, images: Images, memory: Memory, resource: Manifest) -> float:
    """Returns the seconds until the next pass is due."""
    cluster, spec_error = read_spec(resource)
    key = ClusterKey(cluster.namespace, cluster.name)
    log = _ClusterLog(logging.getLogger(__name__), {"cluster": key})
    run = Pass(api, images, memory, log, resource, cluster, spec_is_valid=spec_error is None)
    memory.begin_pass()
    if spec_error:
        run.findings.stall("InvalidSpec", spec_error)
    try:
        await _converge(run, key)
    except CredentialsError as error:
        run.findings.stall("CredentialsMissing", str(error))
    except ApiError as error:
        if not error.refused:
            raise
        run.findings.stall("Rejected", f"Kubernetes refuses the operator's request: {error}")
    except Exception as error:
        log.exception("The pass failed")
        metrics.PASS_ERRORS.labels(*key).inc()
        run.findings.stall("InternalError", f"{type(error).__name__}: {error}. The operator's log has more.")
    status = await _report(run)
    metrics.record_status(key, status, run.findings.survey)
    return _delay(run, status)


async def _converge(run: Pass, key: ClusterKey) -> None:
    await children.observe(run)
    await moves.refuse_strays(run.kube, key, run.objects[kube.MOVE])
    running = servers.running(run)
    if not (run.spec_is_valid or running):
        return
    shards = in_order([*running, *(membership.wanted(run.cluster) if run.spec_is_valid else ())])
    run.findings.shards = {shard: servers.state_of(run, shard) for shard in shards}
    logins = await credentials.ensure(run, shards)
    with closing(Databases(run, logins)) as databases:
        survey = await ledgers.read(run, logins, databases)
        fault = ledgers.fault_in(run, logins, survey)
        if fault:
            run.findings.problems.insert(0, Note(fault.reason, fault.message))
            if fault.reason in ("ForeignShard", "TwoOwners"):
                run.findings.unserved = fault.message
        if run.spec_is_valid:
            survey = await _run_shards(run, logins, databases, survey, may_stop=fault is None)
        # Among shards that are not all this cluster's, even tidying up could drop the wrong copy.
        if fault and fault.reason != "DataMissing":
            return
        if run.spec_is_valid and (not fault or membership.must_open(survey)):
            survey = await ledgers.build(run, logins, databases, survey)
        if run.findings.founded:
            await _place_buckets(run, databases, survey, may_change=run.spec_is_valid and not fault)
            await events.relay_journals(run, databases, survey)
            await standbys.drop_old_slots(run, databases)


async def _run_shards(
    run: Pass, logins: Credentials, databases: Databases, survey: Survey, *, may_stop: bool
) -> Survey:
    """Runs the shards of the spec and all those that may still hold something, and stops the rest."""
    running = servers.running(run)
    wanted = membership.wanted(run.cluster)
    unused = membership.to_stop(survey, wanted, running, founded=run.findings.founded) if may_stop else []
    for shard in unused:
        await servers.stop(run, shard)
    shards = in_order({*run.findings.shards, *membership.listed(survey)} - set(unused))
    if not run.findings.shards.keys() >= set(shards):
        await credentials.ensure(run, shards)

    applied = []
    if await children.apply_all(run, cluster_manifests(run.cluster)):
        applied = [shard for shard in shards if await servers.apply(run, shard)]
    run.findings.shards = {shard: servers.state_of(run, shard) for shard in shards}
    run.findings.survey = survey = membership.without(survey, unused)
    await servers.roll_out(run, logins, databases, applied)
    for shard in shards:
        await servers.diagnose(run, shard)
    return survey


async def _place_buckets(run: Pass, databases: Databases, survey: Survey, *, may_change: bool) -> None:
    findings, wanted = run.findings, set(membership.wanted(run.cluster))
    findings.awaits_first_schema = migrations.seems_to_lack_schema(run, survey)
    schema_is_current = may_change and await migrations.advance(run, databases, survey)
    joined = wanted <= survey.ledgers.keys() and wanted <= membership.listed(survey)
    if may_change and not joined and not findings.waits:
        findings.wait(
            "Starting", f"Setting up {listing(wanted - (survey.ledgers.keys() & membership.listed(survey)))}"
        )
    # A new shard gets its first buckets only once it has its standby, so that it never starts out degraded.
    empty = wanted - set(survey.map.layout.values() if survey.map else ())
    unprotected = run.cluster.spec.postgres.instances > 1 and any(
        not findings.shards[name].synchronous for name in empty
    )
    may_plan = may_change and joined and not unprotected
    schedule = await moves.steer(run, databases, survey, may_plan=may_plan, hold_copies=not schema_is_current)
    await moves.mirror(run, survey)

    if may_change and schedule.removable:
        try:
            await ledgers.publish(run, databases, survey, leaving=schedule.removable)
        except psycopg.Error as error:
            run.log.warning("Could not take %s off the ledgers: %s", listing(schedule.removable), error)
    draining = findings.shards.keys() - wanted
    if leaving := draining - membership.kept_for_way_back(survey, schedule):
        findings.chores.append(Note("Removing", f"Removing {listing(leaving)} once empty"))


async def _report(run: Pass) -> ClusterStatus:
    earlier = ClusterStatus.model_validate(run.resource.get("status", {}))
    status = cluster_status(run.cluster, run.findings, earlier, datetime.now(UTC))
    primaries = run.memory.primaries
    primaries.update({shard.name: shard.primary for shard in earlier.shards if shard.primary})
    if status != earlier:
        # Events first: once the status is written, the transition is gone.
        for news in transitions(earlier, status, primaries):
            await events.post(run, news, occasion=run.resource["metadata"]["resourceVersion"])
        await run.kube.set_status(kube.CLUSTER, run.resource, status.to_wire())
    for removed in primaries.keys() - {shard.name for shard in status.shards}:
        del primaries[removed]
    return status


def _delay(run: Pass, status: ClusterStatus) -> float:
    findings, ready = run.findings, condition(status, "Ready")
    acted = findings.schedule is not None and bool(findings.schedule.actions)
    on_hold = ready is not None and ready.reason in ("Paused", "MigrationWaiting") and not acted
    if any(not move.paused for move in open_moves(findings.survey)):
        return BUSY_SECONDS
    if findings.problems or on_hold:
        return WATCHFUL_SECONDS
    if not holds(status, "Ready") or findings.chores or acted:
        return BUSY_SECONDS
    # Streams keep WAL on their shards, and must be closed on time.
    return WATCHFUL_SECONDS if status.way_back else SETTLED_SECONDS
