"""What Patroni and Kubernetes say about one shard, read from its StatefulSet, pods and ConfigMaps."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from shardwright.spec import GROUP, ShardedCluster
from shardwright.workloads import names
from shardwright.workloads.objects import Manifest

CONFIGURED_AT = f"{GROUP}/configured-at"


@dataclass(frozen=True)
class Member:
    name: str
    ready: bool = False
    terminating: bool = False
    outdated: bool = False
    """Made from an older pod template."""
    role: str | None = None
    """As Patroni last reported it: primary, replica or uninitialized."""
    state: str | None = None
    streaming: bool = False
    wal_position: int | None = None
    api_url: str | None = None
    pending_restart: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """Parameters that wait for a restart, each with its old_value and new_value."""

    @property
    def ordinal(self) -> int:
        return int(self.name.rpartition("-")[2])

    @property
    def running(self) -> bool:
        """Some versions of Patroni call a standby ready only while it replicates."""
        return not self.terminating and self.state == "running"

    @property
    def empty(self) -> bool:
        """It has no data, and is not getting any."""
        return self.role == "uninitialized" and self.state == "stopped"

    @property
    def serving(self) -> bool:
        return self.ready and self.running


@dataclass(frozen=True)
class ShardState:
    shard: str
    members: tuple[Member, ...] = ()
    replicas: int | None = None
    """Of the StatefulSet, if there is one."""
    template_observed: bool = True
    """False until Kubernetes has seen the StatefulSet's last change; `outdated` is unknown meanwhile."""
    initialized: bool = False
    """The shard has had a database, so Patroni will not create another."""
    lock_holder: str | None = None
    last_leader: str | None = None
    """Still known after a clean shutdown has released the lock."""
    promotable: frozenset[str] = frozenset()
    """Standbys that Patroni may promote, whether or not they are running."""
    configuration: Mapping[str, Any] | None = None
    configured_at: datetime | None = None

    @property
    def primary(self) -> Member | None:
        """The lock alone does not tell, since a dead leader's name stays on it."""
        holder = next((member for member in self.members if member.name == self.lock_holder), None)
        return holder if holder and holder.serving and holder.role == "primary" else None

    @property
    def standbys(self) -> list[Member]:
        return [member for member in self.members if member.name != self.lock_holder]

    @property
    def ready_instances(self) -> int:
        return sum(member.serving for member in self.members)

    @property
    def synchronous(self) -> bool:
        """A running standby has every acknowledged write, and could take over now."""
        return self.primary is not None and any(
            standby.name in self.promotable and standby.serving and standby.streaming
            for standby in self.standbys
        )

    @property
    def may_lead(self) -> set[str]:
        """The pods whose volumes have every acknowledged write."""
        return {*self.promotable, *filter(None, [self.lock_holder, self.last_leader])}

    @property
    def all_empty(self) -> bool:
        return len(self.members) >= (self.replicas or 1) and all(member.empty for member in self.members)

    @property
    def volumes_lost(self) -> bool:
        """The shard had a database, and now every pod has reported an empty data directory."""
        return self.initialized and self.all_empty

    @property
    def current_volumes_lost(self) -> bool:
        """What data is left is on standbys that had fallen behind."""
        empty = {member.name for member in self.members if member.empty}
        return self.initialized and not self.all_empty and bool(self.may_lead) and self.may_lead <= empty


def read_shard(
    cluster: ShardedCluster,
    shard: str,
    stateful_set: Manifest | None,
    pods: Iterable[Manifest],
    config_maps: Iterable[Manifest],
) -> ShardState:
    """Objects are as the API serves them. Other shards' pods and ConfigMaps are ignored."""
    annotations = {
        item["metadata"]["name"]: item["metadata"].get("annotations") or {} for item in config_maps
    }
    stores = names.patroni_config_maps(cluster, shard)
    config, leader, sync = (annotations.get(name, {}) for name in (stores.config, stores.leader, stores.sync))
    status = (stateful_set or {}).get("status") or {}
    observed = not stateful_set or status.get("observedGeneration") == stateful_set["metadata"]["generation"]
    selector = names.shard_selector(cluster, shard).items()
    members = [
        _member(pod, status.get("updateRevision") if observed else None)
        for pod in pods
        if selector <= (pod["metadata"].get("labels") or {}).items()
    ]
    return ShardState(
        shard=shard,
        members=tuple(sorted(members, key=lambda member: member.ordinal)),
        replicas=stateful_set["spec"]["replicas"] if stateful_set else None,
        template_observed=observed,
        # Empty while the first pod runs initdb, and the database's system id afterwards.
        initialized=bool(config.get("initialize")),
        lock_holder=leader.get("leader"),
        last_leader=sync.get("leader"),
        promotable=frozenset(filter(None, sync.get("sync_standby", "").split(","))),
        configuration=json.loads(config["config"]) if "config" in config else None,
        configured_at=datetime.fromisoformat(config[CONFIGURED_AT]) if CONFIGURED_AT in config else None,
    )


def _member(pod: Manifest, revision: str | None) -> Member:
    metadata = pod["metadata"]
    report = json.loads((metadata.get("annotations") or {}).get("status", "{}"))
    conditions = (pod.get("status") or {}).get("conditions") or ()
    return Member(
        name=metadata["name"],
        ready=any(c["type"] == "Ready" and c["status"] == "True" for c in conditions),
        terminating=bool(metadata.get("deletionTimestamp")),
        outdated=revision is not None and metadata["labels"].get("controller-revision-hash") != revision,
        role=report.get("role"),
        state=report.get("state"),
        streaming=report.get("replication_state") == "streaming",
        wal_position=report.get("xlog_location"),
        api_url=report.get("api_url", "").removesuffix("/patroni") or None,
        pending_restart=report.get("pending_restart_reason", {}),
    )
