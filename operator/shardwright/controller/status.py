"""From a pass's findings to the cluster's status. No I/O.

Ready is True only if the pass found nothing wrong and nothing to wait for, so it never runs ahead of the
generation that it names. Reconciling and Stalled are never both True, as kstatus would heed only one.
"""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal

from shardwright.controller import membership
from shardwright.controller.findings import Findings, Note, count, in_order, listing
from shardwright.controller.mirrors import to_second
from shardwright.controller.redaction import redact
from shardwright.ledger.state import Move
from shardwright.ledger.survey import Survey
from shardwright.spec import ShardedCluster
from shardwright.spec.status import (
    ClusterStatus,
    Condition,
    PlannedMove,
    PlanStatus,
    SchemaStatus,
    ShardStatus,
    WayBack,
)
from shardwright.workloads import names

Truth = Literal["True", "False", "Unknown"]
Verdict = tuple[Truth, Note]

_MAX_MESSAGE = 2000


def condition(status: ClusterStatus, kind: str) -> Condition | None:
    return next((found for found in status.conditions if found.type == kind), None)


def holds(status: ClusterStatus, kind: str) -> bool:
    return any(found.type == kind and found.status == "True" for found in status.conditions)


def cluster_status(
    cluster: ShardedCluster, findings: Findings, earlier: ClusterStatus, now: datetime
) -> ClusterStatus:
    """`earlier` supplies times, and the last known figures of a shard that does not answer."""
    generation = cluster.metadata.generation
    same_spec = earlier.observed_generation == generation
    shards = _shards(cluster, findings, earlier)
    available = _available(cluster, findings, shards)
    waits = [*_resharding(cluster, findings), *findings.waits]
    if not waits and available[0] != "True":
        waits = [available[1]]
    if waits or not (same_spec and holds(earlier, "Ready")):
        waits += findings.chores
    verdicts = {
        "Available": available,
        **_progress(findings.problems, waits, _all_is_well(cluster, findings, shards)),
        "Degraded": _degraded(cluster, shards),
    }
    conditions = []
    for kind, (truth, note) in verdicts.items():
        before = condition(earlier, kind)
        conditions.append(
            Condition(
                type=kind,
                status=truth,
                reason=note.reason,
                message=redact(note.message)[:_MAX_MESSAGE],
                observed_generation=generation,
                last_transition_time=before.last_transition_time
                if before and before.status == truth
                else to_second(now),
            )
        )
    return ClusterStatus(
        observed_generation=generation,
        conditions=conditions,
        shards=shards,
        shard_count=len(shards),
        selector=names.selector_text(names.postgres_selector(cluster)),
        plan=_plan(findings) or (earlier.plan if same_spec else None),
        way_back=_way_back(findings),
        schema=SchemaStatus(applied=findings.last_migration) if findings.last_migration else earlier.schema_,
    )


def _progress(problems: Sequence[Note], waits: Sequence[Note], settled: Note) -> dict[str, Verdict]:
    unhindered: Verdict = ("False", Note("NoProblem", "Nothing needs attention"))
    if problems:
        problem = _summary(problems, limit=2)
        stopped = Note("Stalled", "The Stalled condition says what must be put right")
        return {"Ready": ("False", problem), "Reconciling": ("False", stopped), "Stalled": ("True", problem)}
    if waits:
        wait = _summary(waits, limit=3)
        return {"Ready": ("False", wait), "Reconciling": ("True", wait), "Stalled": unhindered}
    idle = Note("Settled", "Nothing is left to do")
    return {"Ready": ("True", settled), "Reconciling": ("False", idle), "Stalled": unhindered}


def _summary(notes: Sequence[Note], limit: int) -> Note:
    messages = list(dict.fromkeys(note.message for note in notes))
    more = [f"And {len(messages) - limit} more"] if len(messages) > limit else []
    *first, last = messages[:limit] + more
    return Note(notes[0].reason, " ".join([*(text.removesuffix(".") + "." for text in first), last]))


def _shards(cluster: ShardedCluster, findings: Findings, earlier: ClusterStatus) -> list[ShardStatus]:
    survey = findings.survey
    if survey is None and not findings.shards:
        return earlier.shards
    counts = Counter({shard.name: shard.buckets for shard in earlier.shards})
    if survey:
        owned = Counter(survey.map.layout.values() if survey.map else ())
        for name in findings.shards:
            if name in survey.ledgers or name in survey.blank or membership.is_whole(survey):
                counts[name] = owned[name]
    return [
        ShardStatus(
            name=name,
            buckets=counts[name],
            primary=state.primary.name if state.primary else None,
            ready_instances=state.ready_instances,
            synchronous=state.synchronous,
            draining=name not in membership.wanted(cluster),
        )
        for name in in_order(findings.shards)
        for state in [findings.shards[name]]
    ]


def _available(cluster: ShardedCluster, findings: Findings, shards: Sequence[ShardStatus]) -> Verdict:
    survey, total = findings.survey, cluster.spec.logical_shards
    if survey is None:
        return "Unknown", Note("NotChecked", "The shards could not be checked")
    if not findings.founded:
        return "False", Note("Creating", "The buckets have not been created yet")
    shard_map = survey.map
    if shard_map is None or not shard_map.complete:
        served = len(shard_map.layout) if shard_map else 0
        silent = {*survey.unread, *survey.blank}
        where = f": no answer or no data from {listing(silent)}" if silent else ""
        return "False", Note("BucketsUnserved", f"{served} of {count(total, 'bucket')} are served{where}")
    if findings.unserved:
        return "False", Note("BucketsUnserved", findings.unserved)
    if findings.awaits_first_schema:
        return "False", Note("AwaitingSchema", "The first migrations have not been applied yet")
    return "True", Note("Serving", "Every bucket is served")


def _degraded(cluster: ShardedCluster, shards: Sequence[ShardStatus]) -> Verdict:
    if cluster.spec.postgres.instances == 1:
        return "False", Note("NoStandbyWanted", "spec.postgres.instances is 1, so there are no standbys")
    if alone := [shard.name for shard in shards if shard.buckets and not shard.synchronous]:
        return "True", Note(
            "NoStandby",
            f"No synchronous standby on {listing(alone)}: a primary goes on alone, "
            "and is not failed over until a standby has caught up",
        )
    return "False", Note("Replicated", "Every shard that owns buckets has a synchronous standby")


def open_moves(survey: Survey | None) -> list[Move]:
    return survey.open_moves if survey else []


def _resharding(cluster: ShardedCluster, findings: Findings) -> list[Note]:
    schedule, moves = findings.schedule, open_moves(findings.survey)
    if schedule is None or schedule.plan is None:
        known = findings.waits or not findings.founded
        return [] if known else [Note("Surveying", "Waiting until every shard has answered")]
    if not schedule.plan.moved:
        return [Note("Resharding", f"Finishing {count(len(moves), 'move')}")] if moves else []
    left = f"{count(schedule.plan.moved, 'bucket')} left to move"
    if cluster.spec.resharding.paused:
        return [Note("Paused", f"Paused with {left}: set spec.resharding.paused to false to go on")]
    queued = f", {schedule.queued} queued" if schedule.queued else ""
    blockers = [f"{move.source} to {move.target}: {move.blocker}" for move in moves if move.blocker]
    messages = [f"{left}: {count(len(moves), 'move')} under way{queued}" if moves else left, *blockers]
    return [Note("Resharding", message) for message in messages]


def _all_is_well(cluster: ShardedCluster, findings: Findings, shards: Sequence[ShardStatus]) -> Note:
    spec = cluster.spec
    message = f"{count(spec.logical_shards, 'bucket')} on {count(spec.placement.shards, 'shard')}"
    if way_back := _way_back(findings):
        state = "is open" if way_back.state == "Open" else "is interrupted, and kept"
        message += f". The way back for {count(way_back.buckets, 'bucket')} {state}"
        message += f" until {clock(way_back.until)}" if way_back.until else ""
        if drained := [shard.name for shard in shards if shard.draining]:
            message += f"; {listing(drained)} will be removed then"
    return Note("Ready", message)


def _plan(findings: Findings) -> PlanStatus | None:
    plan = findings.schedule.plan if findings.schedule else None
    if plan is None:
        return None
    moves = open_moves(findings.survey)
    return PlanStatus(
        id=plan.id,
        buckets=plan.moved,
        bytes=sum(move.bytes_total * len(move.remaining) // len(move.buckets) for move in moves),
        moves=[
            PlannedMove(source=t.source, target=t.target, buckets=list(t.buckets)) for t in plan.transfers
        ],
    )


def _way_back(findings: Findings) -> WayBack | None:
    way_back = findings.schedule.way_back if findings.schedule else None
    if way_back is None:
        return None
    state: Literal["Open", "Interrupted"] = "Open" if way_back.open else "Interrupted"
    return WayBack(state=state, until=to_second(way_back.until), buckets=way_back.buckets)


def clock(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
