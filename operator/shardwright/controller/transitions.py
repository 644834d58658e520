"""The news in a change of status. No I/O."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from shardwright.controller.findings import count
from shardwright.controller.status import condition, holds
from shardwright.spec.status import ClusterStatus


@dataclass(frozen=True)
class News:
    reason: str
    message: str
    warning: bool = False


def transitions(old: ClusterStatus, new: ClusterStatus, primaries: Mapping[str, str]) -> list[News]:
    """`primaries` names each shard's last primary, which `old` does not in the middle of a failover."""
    return [*_shards(old, new, primaries), *_stall(old, new), *_plan(old, new), *_conditions(old, new)]


def _shards(old: ClusterStatus, new: ClusterStatus, primaries: Mapping[str, str]) -> Iterator[News]:
    before, after = [shard.name for shard in old.shards], [shard.name for shard in new.shards]
    if after and not before:
        yield News("Creating", f"Starting {count(len(after), 'shard')}")
        return
    for shard in new.shards:
        if shard.name not in before:
            yield News("ShardAdded", f"Starting shard {shard.name}")
        elif shard.primary and primaries.get(shard.name, shard.primary) != shard.primary:
            message = f"{shard.primary} is the primary of {shard.name}, in place of {primaries[shard.name]}"
            yield News("NewPrimary", message)
    for name in before:
        if name not in after:
            yield News("ShardRemoved", f"Removed shard {name}, which owned nothing. Its volumes are kept.")


def _plan(old: ClusterStatus, new: ClusterStatus) -> Iterator[News]:
    plan = new.plan
    if plan and plan.buckets and (old.plan is None or old.plan.id != plan.id):
        parts = [f"{len(move.buckets)} from {move.source} to {move.target}" for move in plan.moves]
        yield News("Planned", f"Plan {plan.id} moves {count(plan.buckets, 'bucket')}: {', '.join(parts)}")
    applied = new.schema_.applied if new.schema_ else None
    if applied and old.schema_ != new.schema_:
        yield News("MigrationApplied", f"Every bucket has the migrations up to {applied}")


def _stall(old: ClusterStatus, new: ClusterStatus) -> Iterator[News]:
    before, now = (
        condition(status, "Stalled") if holds(status, "Stalled") else None for status in (old, new)
    )
    if before and not now:
        yield News("Recovered", f"No longer stalled ({before.reason})")
    # Not on every change of wording, which a crashing pod would supply without end.
    elif now and not (
        before and before.reason == now.reason and old.observed_generation == new.observed_generation
    ):
        yield News("Stalled", f"{now.reason}: {now.message}", warning=True)


def _conditions(old: ClusterStatus, new: ClusterStatus) -> Iterator[News]:
    changed = {now.type: now for now in new.conditions if holds(old, now.type) != holds(new, now.type)}
    if (now := changed.get("Available")) and now.status != "Unknown":
        served = now.status == "True"
        yield News("Available" if served else "Unavailable", now.message, warning=not served)
    if now := changed.get("Degraded"):
        alone = now.status == "True"
        yield News("StandbyLost" if alone else "StandbyRestored", now.message, warning=alone)
    if (now := changed.get("Ready")) and now.status == "True":
        yield News("Ready", now.message)
