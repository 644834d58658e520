"""Brings a running shard in line with spec.postgres, one step at a time.

Invariants:
- A serving pod is disturbed only while all the others serve, so a bad image or setting stops at a standby.
- A primary with standbys is removed only while one of them is synchronous, and so can take over.
"""

import json
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from shardwright.spec import ShardedCluster
from shardwright.workloads import names
from shardwright.workloads.objects import Manifest
from shardwright.workloads.patroni import LOOP_SECONDS, dynamic_configuration
from shardwright.workloads.state import CONFIGURED_AT, Member, ShardState

# Time for every member to load a new configuration and report whether it needs a restart.
_RELOAD_TIME = timedelta(seconds=3 * LOOP_SECONDS)
# A standby cannot run with less of these than its primary.
_PRIMARY_LOWERS_FIRST = ("max_connections", "max_locks_per_transaction")

# Run on a primary, for `next_step`: the position at which its oldest WAL file starts.
OLDEST_WAL_QUERY = """
SELECT min(('x' || substr(name, 9, 8))::bit(32)::bigint * 4294967296
           + ('x' || substr(name, 17, 8))::bit(32)::bigint * size)
FROM pg_ls_waldir() WHERE name ~ '^[0-9A-F]{24}$'
"""


@dataclass(frozen=True)
class Wait:
    message: str


@dataclass(frozen=True)
class PatchConfigMap:
    """`patch` is a merge patch."""

    message: str
    name: str
    patch: Manifest


@dataclass(frozen=True)
class DeletePod:
    message: str
    name: str


@dataclass(frozen=True)
class CallPatroni:
    """POST `body` to `url` as JSON, logging in from the `-patroni` Secret. Repeating it is harmless.

    The address is a pod's, so check the certificate against `server_name`.
    """

    message: str
    url: str
    server_name: str
    body: dict[str, Any]


Step = Wait | PatchConfigMap | DeletePod | CallPatroni


def wanted_replicas(cluster: ShardedCluster, state: ShardState) -> int:
    """The StatefulSet's size for now. It shrinks from the top, where the only current copy may be."""
    instances = cluster.spec.postgres.instances
    if not state.initialized:
        return state.replicas or 1  # so that no empty pod can win a race with a restored volume
    primary = state.primary
    if primary is None:
        # A pod that may lead must run, also on kept volumes or after a shrink that came too soon.
        reach = [Member(name).ordinal + 1 for name in state.may_lead]
        if state.replicas and min(reach, default=0) <= state.replicas:
            return max(instances, state.replicas)
        return max([instances, *reach])
    if primary.ordinal < instances:
        return instances
    successor_stays = state.synchronous and all(
        Member(name).ordinal < primary.ordinal for name in state.promotable
    )
    return primary.ordinal if successor_stays else primary.ordinal + 1


def next_step(
    cluster: ShardedCluster, state: ShardState, now: datetime, oldest_wal: int | None = None
) -> Step | None:
    """What to do next, or None when nothing is left to roll out. Observe again after each step."""
    if state.configuration is not None and state.configuration != dynamic_configuration(cluster):
        annotations = {"config": json.dumps(dynamic_configuration(cluster)), CONFIGURED_AT: now.isoformat()}
        return PatchConfigMap(
            f"Applying new settings to {state.shard}",
            names.patroni_config_maps(cluster, state.shard).config,
            {"metadata": {"annotations": annotations}},
        )
    if state.configured_at and now < state.configured_at + _RELOAD_TIME:
        return Wait(f"Waiting for {state.shard} to load its new settings")
    if not state.template_observed:
        return Wait(f"Waiting for Kubernetes to update {state.shard}")
    if max(state.replicas or 0, len(state.members)) > cluster.spec.postgres.instances:
        return _repair(cluster, state, oldest_wal) or Wait(f"Removing a pod from {state.shard}")
    return _repair(cluster, state, oldest_wal) or _restart(cluster, state)


def _repair(cluster: ShardedCluster, state: ShardState, oldest_wal: int | None) -> Step | None:
    """Steps for pods that are of no use as they are."""
    for member in state.members:
        if member.outdated and not member.ready and not member.terminating:
            return DeletePod(f"Replacing pod {member.name}, which is outdated and not ready", member.name)
    if state.primary is None or oldest_wal is None:
        return None
    for standby in state.standbys:
        stranded = standby.running and not standby.streaming and standby.name not in state.promotable
        if stranded and standby.wal_position and standby.wal_position < oldest_wal:
            message = f"Copying standby {standby.name} afresh: its primary no longer has the WAL it needs"
            return _call(cluster, state, standby, message, "reinitialize", {})
    return None


def _restart(cluster: ShardedCluster, state: ShardState) -> Step | None:
    if not any(member.outdated or member.pending_restart for member in state.members):
        return None
    primary = state.primary
    whole = len(state.members) == state.replicas and all(s.serving and s.streaming for s in state.standbys)
    if primary is None or not whole or (state.standbys and not state.synchronous):
        return Wait(f"Waiting for every pod of {state.shard} to be in step before restarting the next")

    standbys = sorted(state.standbys, key=lambda standby: standby.name in state.promotable)
    for member in [*standbys, primary]:
        if member.outdated:
            return DeletePod(f"Replacing pod {member.name} to apply a change to spec.postgres", member.name)

    # In place, because a new pod starts as a standby, and would keep a limit that is being lowered.
    due = [standby for standby in standbys if standby.pending_restart]
    if primary.pending_restart:
        due = [standby for standby in due if not _waits_for_primary(standby)] + [primary]
    message = f"Restarting PostgreSQL in {due[0].name} to apply {', '.join(sorted(due[0].pending_restart))}"
    return _call(cluster, state, due[0], message, "restart", {"restart_pending": True, "timeout": 300})


def _waits_for_primary(standby: Member) -> bool:
    return all(
        name in _PRIMARY_LOWERS_FIRST
        and change["new_value"].isdigit()
        and int(change["new_value"]) < int(change["old_value"])
        for name, change in standby.pending_restart.items()
    )


def _call(
    cluster: ShardedCluster, state: ShardState, member: Member, message: str, path: str, body: dict[str, Any]
) -> CallPatroni:
    return CallPatroni(message, f"{member.api_url}/{path}", names.shard_host(cluster, state.shard), body)
