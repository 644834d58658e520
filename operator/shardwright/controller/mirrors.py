"""What the ShardMoves and Jobs should be, given the moves in the ledgers. No I/O."""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import cast, get_args

from shardwright.controller.findings import count
from shardwright.controller.kube import label_of, name_of
from shardwright.ledger.state import Move
from shardwright.ledger.survey import Survey
from shardwright.spec.status import MovePhase, MoveStatus, WayBack
from shardwright.workloads import Manifest, names

HISTORY = 16
"""How many ended moves keep their ShardMove."""
# Long enough to read the mover's log.
_JOB_KEPT = timedelta(minutes=5)
# A mover ends by itself when its move does, after tidying up.
_JOB_GRACE = timedelta(seconds=30)


def moves_to_show(survey: Survey) -> list[Move]:
    moves = [move for ledger in survey.ledgers.values() for move in ledger.moves.values()]
    ended = sorted((m for m in moves if m.state != "open"), key=lambda m: (m.ended_at or m.created_at, m.id))
    return [move for move in moves if move.state == "open"] + ended[-HISTORY:]


def is_mirror(item: Manifest) -> bool:
    """Whether the operator made this ShardMove."""
    return name_of(item) == f"{item['spec']['cluster']}-move-{label_of(item, names.MOVE_LABEL)}"


def refusal(item: Manifest) -> MoveStatus:
    return MoveStatus(
        phase="Refused",
        message="Only the operator orders moves, so nothing was moved. Delete this resource, and change "
        f"spec.placement of ShardedCluster {item['spec']['cluster']} instead.",
    )


def move_status(move: Move, survey: Survey, window: timedelta, earlier: MoveStatus) -> MoveStatus:
    if move.state == "open":
        moved = len(move.buckets) - len(move.remaining)
        known = move.phase in get_args(MovePhase)
        phase = "Paused" if move.paused else cast(MovePhase, move.phase) if known else earlier.phase
    elif move.state == "done":
        moved, phase = len(move.buckets), "Completed"
    else:
        # Later moves take the other buckets, so the count stands as it was on cancelling.
        settled = earlier.phase == "Cancelled"
        moved, phase = (
            earlier.buckets_moved if settled else len(move.buckets) - len(move.remaining),
            "Cancelled",
        )
    progress = f"{moved} of {count(len(move.buckets), 'bucket')} from {move.source} to {move.target}"
    return MoveStatus(
        phase=phase,
        buckets_moved=moved,
        bytes_total=move.bytes_total,
        bytes_copied=move.bytes_copied,
        lag_bytes=move.lag_bytes if move.state == "open" else None,
        blocker=move.blocker if move.state == "open" else None,
        message=f"Cancelled after moving {progress}" if phase == "Cancelled" else f"Moved {progress}",
        way_back=_way_back(move, survey, window),
        started_at=to_second(move.created_at),
        completed_at=to_second(move.ended_at) if move.ended_at else None,
    )


def _way_back(move: Move, survey: Survey, window: timedelta) -> WayBack | None:
    target = survey.ledgers.get(move.target)
    for end in target.links.values() if target else ():
        if target and end.move == move.id and end.state == "streaming":
            rows = (target.buckets.get(bucket) for bucket in move.buckets)
            buckets = sum(row is not None and row.state == "active" and row.link == end.id for row in rows)
            both = (ledger.links.get(end.id) for ledger in survey.ledgers.values())
            flipped_at = max((e.flipped_at for e in both if e and e.flipped_at), default=None)
            if buckets and flipped_at:
                works = end.slot_active and not end.failed_over
                until = to_second(flipped_at + window)
                return WayBack(state="Open" if works else "Interrupted", until=until, buckets=buckets)
    return None


def job_is_spent(job: Manifest, move: Move | None, now: datetime) -> bool:
    """Whether to delete a Job: to prune it, to stop it, or so that an open move gets a new one."""
    conditions = job.get("status", {}).get("conditions") or ()
    finished = any(c["type"] in ("Complete", "Failed") and c["status"] == "True" for c in conditions)
    if move is None or move.state == "cancelled":
        return True
    if move.state == "open":
        return finished or bool(job["spec"].get("suspend"))
    return now - (move.ended_at or now) > (_JOB_KEPT if finished else _JOB_GRACE)


def pulls_differently(job: Manifest, wanted: Manifest) -> bool:
    def source(item: Manifest) -> Collection[object]:
        pod = item["spec"]["template"]["spec"]
        return pod["containers"][0]["image"], pod.get("imagePullSecrets")

    return source(job) != source(wanted)


def to_second(moment: datetime) -> datetime:
    return moment.replace(microsecond=0)
