"""Resharding: ordering and steering moves in the ledgers, and giving each a ShardMove and a Job."""

import asyncio
from collections.abc import Mapping
from datetime import UTC, datetime

import psycopg

from shardwright.controller import children, kube, mirrors, pods, servers
from shardwright.controller.context import ClusterKey, Pass
from shardwright.controller.databases import Databases
from shardwright.controller.findings import Note, count
from shardwright.controller.kube import ApiError, Kube, is_terminating, label_of, name_of
from shardwright.controller.membership import wanted
from shardwright.controller.redaction import redact
from shardwright.keys import Handover
from shardwright.ledger.state import Move
from shardwright.ledger.survey import Survey
from shardwright.move import steward
from shardwright.move.actions import Action, CancelMove, CloseLink, OrderMoves, SteerMove, Tidy
from shardwright.move.errors import MoveError, Unmovable, describe
from shardwright.move.policy import MOST_FAILED_COPIES, Policy
from shardwright.move.schedule import Schedule, schedule
from shardwright.spec import parse_move
from shardwright.spec.status import MoveStatus
from shardwright.workloads import Manifest, mover_job, names, shard_move

_NO_POD_SECONDS = 20


async def steer(
    run: Pass, databases: Databases, survey: Survey, *, may_plan: bool, hold_copies: bool
) -> Schedule:
    resharding = run.cluster.spec.resharding
    policy = Policy(
        shards=wanted(run.cluster),
        rollback_window=resharding.rollback_duration,
        paused=resharding.paused,
        max_concurrent_moves=resharding.max_concurrent_moves,
        max_bytes_per_second=resharding.bytes_per_second,
        hold_copies=hold_copies,
        may_plan=may_plan,
    )
    run.findings.schedule = due = schedule(survey, policy)
    loop = asyncio.get_running_loop()

    def is_alone(shard: str, address: str) -> bool:
        return asyncio.run_coroutine_threadsafe(servers.is_alone(run, shard, address), loop).result()

    conninfos = databases.conninfos(survey.ledgers)
    for action in due.actions:
        try:
            await run.in_thread(steward.carry_out, action, conninfos, is_alone)
            run.log.info("%s: done", _describe(action))
        except Unmovable as error:
            run.findings.stall("Unmovable", str(error))
        except (psycopg.Error, MoveError, ApiError) as error:
            run.log.warning("%s failed: %s", _describe(action), describe(error))
            if isinstance(action, Handover):
                run.findings.unserved = f"Bucket {action.bucket} is between two shards: {describe(error)}"
            run.findings.chores.append(
                Note("Retrying", f"{_describe(action)} failed, and will be tried again: {describe(error)}")
            )
    for move in survey.open_moves:
        if len(move.remaining) == 1 and move.failed_copies >= MOST_FAILED_COPIES:
            run.findings.stall(
                "MoveFailing",
                f"Copying bucket {move.remaining[0]} from {move.source} to {move.target} has failed "
                f"{move.failed_copies} times, and is still being tried. The warning Events say why.",
            )
    return due


def _describe(action: Action) -> str:
    match action:
        case Handover():
            return f"Opening bucket {action.bucket} on {action.target}"
        case OrderMoves():
            orders = (f"{count(len(m.epochs), 'bucket')} from {m.source} to {m.target}" for m in action.moves)
            return f"Ordering the move of {' and '.join(orders)}"
        case CancelMove():
            return f"Cancelling move {action.move}"
        case SteerMove():
            return (
                f"Pausing move {action.move}" if action.paused else f"Setting the pace of move {action.move}"
            )
        case CloseLink():
            return f"Closing the streams of {' and '.join(action.shards)}"
        case Tidy():
            return f"Removing what a mover left on {action.shard}"


async def mirror(run: Pass, survey: Survey) -> None:
    """Keeps a ShardMove for each recent move in the ledgers, and a Job for each open one."""
    shown = {names.move_object(run.cluster, move.id): move for move in mirrors.moves_to_show(survey)}
    for name, move in shown.items():
        if await children.apply(
            run, shard_move(run.cluster, move.id, move.source, move.target, move.buckets)
        ):
            item = run.objects[kube.MOVE][name]
            earlier = MoveStatus.model_validate(item.get("status", {}))
            status = mirrors.move_status(move, survey, run.cluster.spec.resharding.rollback_duration, earlier)
            blocker = status.blocker and redact(status.blocker)
            await _set_status(run.kube, item, status.model_copy(update={"blocker": blocker}))
            await _keep_job(run, item, move)
    for name, item in run.objects[kube.MOVE].items():
        ours = item["spec"]["cluster"] == run.cluster.name and mirrors.is_mirror(item)
        # A move is kept on its source, so a silent source may still have it.
        if ours and name not in shown and not survey.unread:
            await run.kube.delete(kube.MOVE, item)


async def refuse_strays(api: Kube, key: ClusterKey, items: Mapping[str, Manifest]) -> None:
    for item in items.values():
        if item["spec"]["cluster"] == key.name and not mirrors.is_mirror(item):
            await _set_status(api, item, mirrors.refusal(item))


async def _set_status(api: Kube, item: Manifest, status: MoveStatus) -> None:
    if status != MoveStatus.model_validate(item.get("status", {})):
        await api.set_status(kube.MOVE, item, status.to_wire())


async def _keep_job(run: Pass, item: Manifest, move: Move) -> None:
    now, job = datetime.now(UTC), run.objects[kube.JOB].get(name_of(item))
    if job and mirrors.job_is_spent(job, move, now):
        await run.kube.delete(kube.JOB, job)
        return
    if move.state != "open" or (job and is_terminating(job)):
        return
    manifest = mover_job(run.cluster, parse_move(item), move.id, run.images.mover)
    if job is None:
        try:
            await run.kube.create(kube.JOB, manifest)
            run.log.info("Created Job %s, from %s to %s", name_of(item), move.source, move.target)
        except ApiError as error:
            children.record_refusal(run, kube.JOB, name_of(item), error)
        return
    movers = [pod for pod in run.objects[kube.POD].values() if label_of(pod, names.MOVE_LABEL) == move.id]
    if not movers and run.memory.seconds_of(job["metadata"]["uid"]) > _NO_POD_SECONDS:
        await servers.report_refused_pods(run, job)
    for stuck in filter(None, (pods.why_stuck(pod, now) for pod in movers)):
        if mirrors.pulls_differently(job, manifest):
            await run.kube.delete(kube.JOB, job)
        else:
            run.findings.stall(stuck.reason, stuck.message)
