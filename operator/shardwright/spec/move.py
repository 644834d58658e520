"""The ShardMove resource."""

from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, StrictInt, model_validator

from shardwright.spec.base import Metadata, SpecModel, cel, rule
from shardwright.spec.cluster import MAX_BUCKETS, MAX_NAME_LENGTH
from shardwright.spec.status import MoveStatus

_SAME_SHARD = "source and target must be different shards"


class MoveSpec(SpecModel):
    model_config = ConfigDict(
        json_schema_extra=cel(
            rule("self.source != self.target", _SAME_SHARD),
            rule("self == oldSelf", "a move cannot be changed: edit the ShardedCluster's placement instead"),
        )
    )

    cluster: str = Field(min_length=1, max_length=MAX_NAME_LENGTH)
    """Name of the ShardedCluster."""
    source: str = Field(min_length=1, max_length=63)
    """Shard that the buckets leave, such as main-0."""
    target: str = Field(min_length=1, max_length=63)
    """Shard that the buckets go to."""
    buckets: list[Annotated[StrictInt, Field(ge=0)]] = Field(min_length=1, max_length=MAX_BUCKETS)
    """Ids of the buckets."""

    @model_validator(mode="after")
    def _goes_somewhere(self) -> Self:
        if self.source == self.target:
            raise ValueError(_SAME_SHARD)
        return self


class ShardMove(SpecModel):
    """Some buckets going from one shard to another. The operator creates these; users only read them."""

    api_version: Literal["shardwright.dev/v1alpha1"] = "shardwright.dev/v1alpha1"
    kind: Literal["ShardMove"] = "ShardMove"
    metadata: Metadata
    spec: MoveSpec
    """What moves. It cannot be changed."""
    status: MoveStatus = MoveStatus()
    """Progress, as the mover records it in the ledger."""
