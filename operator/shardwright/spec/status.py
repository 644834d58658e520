"""The status of both resources. It is only a report: nothing is decided from it."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from shardwright.spec.base import Model

MovePhase = Literal[
    "Pending",
    "Checking",
    "Copying",
    "Indexing",
    "Streaming",
    "Verifying",
    "Flipping",
    "Paused",
    "Completed",
    "Cancelled",
    "Refused",
]


class Condition(Model):
    type: str
    """Available (every bucket is served), Ready (the cluster matches the spec), Reconciling, Stalled
    (a person is needed) or Degraded (a primary has no synchronous standby)."""
    status: Literal["True", "False", "Unknown"]
    """Whether the condition holds."""
    reason: str
    """The cause, in one word."""
    message: str = ""
    """The cause, in plain words."""
    observed_generation: int
    """Generation of the spec that the condition is about."""
    last_transition_time: datetime
    """When the condition's status last changed."""


class ShardStatus(Model):
    name: str
    """Name of the shard, such as main-0."""
    buckets: int = 0
    """Number of buckets that it owns; the last known one while it does not answer."""
    primary: str | None = None
    """Pod that is its primary."""
    ready_instances: int = 0
    """Number of its pods that are ready."""
    synchronous: bool = False
    """Whether a standby has every acknowledged write and can take over."""
    draining: bool = False
    """Whether it is being emptied, to be removed."""


class PlannedMove(Model):
    source: str
    """Shard that the buckets leave."""
    target: str
    """Shard that the buckets go to."""
    buckets: list[int]
    """Ids of the buckets."""


class PlanStatus(Model):
    id: str
    """A digest of where the buckets end up: the id that `shardwright plan` prints."""
    buckets: int = 0
    """Number of buckets left to move."""
    bytes: int = 0
    """Size of those that are being moved now."""
    moves: list[PlannedMove] = Field(default=[])
    """What is left to move, by source and target."""


class WayBack(Model):
    state: Literal["Open", "Interrupted"]
    """Open while the old copies follow the new ones, so that going back copies nothing."""
    until: datetime | None = None
    """When the old copies are dropped."""
    buckets: int = 0
    """Number of buckets that have an old copy."""


class SchemaStatus(Model):
    applied: str | None = None
    """Name of the last migration file that every bucket has."""


class ClusterStatus(Model):
    # GitOps tools take a resource with no observedGeneration to be up to date.
    observed_generation: int = -1
    """Generation of the spec that this status is about; -1 until the operator has seen the resource."""
    conditions: list[Condition] = Field(
        default=[],
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]},
    )
    """The state of the cluster, in brief."""
    shards: list[ShardStatus] = Field(default=[])
    """The physical shards."""
    shard_count: int = 0
    """Number of physical shards, for the scale subresource."""
    selector: str | None = None
    """Label selector of the PostgreSQL pods, for the scale subresource."""
    plan: PlanStatus | None = None
    """What must still move for the cluster to match the spec."""
    way_back: WayBack | None = None
    """Whether recent moves can be undone without a copy."""
    schema_: SchemaStatus | None = Field(default=None, alias="schema")
    """Progress of the migrations."""


class MoveStatus(Model):
    phase: MovePhase = "Pending"
    """What the move is doing."""
    buckets_moved: int = 0
    """Number of buckets that the target now serves."""
    bytes_total: int = 0
    """Size of the buckets."""
    bytes_copied: int = 0
    """Bytes copied so far."""
    lag_bytes: int | None = None
    """WAL that the target has yet to apply."""
    blocker: str | None = None
    """What the move is waiting for."""
    message: str | None = None
    """The latest news, in plain words."""
    way_back: WayBack | None = None
    """Whether this move can be undone without a copy."""
    started_at: datetime | None = None
    """When the move began."""
    completed_at: datetime | None = None
    """When the move ended."""
