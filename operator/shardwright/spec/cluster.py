"""The ShardedCluster resource."""

import re
from datetime import timedelta
from typing import Literal, Self

from pydantic import ConfigDict, Field, StrictBool, StrictInt, field_validator, model_validator

from shardwright.spec.base import Metadata, SpecModel, cel, rule
from shardwright.spec.postgres import Postgres
from shardwright.spec.status import ClusterStatus
from shardwright.spec.values import Duration, ObjectName, Quantity, amount, duration

MAX_BUCKETS = 4096
MAX_SHARDS = 256
# A StatefulSet's name may have 52 characters and a Job's 63; both start with the cluster's.
MAX_NAME_LENGTH = 40

_NAME = "^[a-z]([-a-z0-9]*[a-z0-9])?$"
_BAD_NAME = (
    f"the name must have at most {MAX_NAME_LENGTH} lower-case letters, digits and '-', and start with a "
    "letter, because Services and StatefulSets are named after it"
)
_TOO_MANY_SHARDS = (
    "placement.shards cannot exceed logicalShards, since every shard needs a bucket: lower placement.shards"
)
_LONG_COLUMN = "PostgreSQL's names have at most 63 bytes: give the column's name as the tables have it"
_TOO_SLOW = "must be at least 1Ki: give a rate such as 50Mi, or remove the field for no limit"


class Key(SpecModel):
    column: str = Field(
        min_length=1, max_length=63, json_schema_extra=cel(rule("size(bytes(self)) <= 63", _LONG_COLUMN))
    )
    """Column that holds the key in every sharded table, such as tenant_id."""
    type: Literal["bigint", "uuid", "text"] = "bigint"
    """Type of the key. bigint stands for integers of any width."""
    strategy: Literal["hash"] = "hash"
    """How a key is given its bucket. hash is PostgreSQL's own partition hash."""

    @field_validator("column")
    @classmethod
    def _fits_an_identifier(cls, column: str) -> str:
        if len(column.encode()) > 63:
            raise ValueError(_LONG_COLUMN)
        return column


class Placement(SpecModel):
    shards: StrictInt = Field(ge=1, le=MAX_SHARDS)
    """Number of physical shards, at most logicalShards. Change it, or use kubectl scale, to reshard."""
    algorithm: Literal["balanced"] = "balanced"
    """How buckets are given their shards. balanced moves the fewest buckets that even out the counts."""


class MigrationSource(SpecModel):
    config_map: ObjectName
    """ConfigMap in the same namespace whose *.sql keys are migrations."""


class Schema(SpecModel):
    migrations: list[MigrationSource] = Field(default=[], max_length=64)
    """SQL files, written as for one ordinary database and applied in name order to every bucket."""


class Resharding(SpecModel):
    rollback_window: Duration = "15m"
    """How long a moved bucket's old copy follows the new one, so that going back copies nothing.
    With 0s it is dropped at once."""
    paused: StrictBool = False
    """Holds resharding where it is. Traffic is not affected."""
    max_concurrent_moves: StrictInt = Field(default=2, ge=1, le=16)
    """Moves that may run at once. The others wait their turn."""
    max_bytes_per_second: Quantity | None = Field(
        default=None,
        json_schema_extra=cel(rule("!quantity(string(self)).isLessThan(quantity('1Ki'))", _TOO_SLOW)),
    )
    """Limit on the rate of copying for the whole cluster, such as 50Mi. Without it there is none."""

    @field_validator("max_bytes_per_second")
    @classmethod
    def _fast_enough(cls, rate: int | str | None) -> int | str | None:
        if rate is not None and amount(rate) < 1024:
            raise ValueError(_TOO_SLOW)
        return rate

    @property
    def rollback_duration(self) -> timedelta:
        return duration(self.rollback_window)

    @property
    def bytes_per_second(self) -> int | None:
        return None if self.max_bytes_per_second is None else int(amount(self.max_bytes_per_second))


class ClusterSpec(SpecModel):
    model_config = ConfigDict(
        json_schema_extra=cel(
            rule(
                "self.placement.shards <= self.logicalShards", _TOO_MANY_SHARDS, fieldPath=".placement.shards"
            )
        )
    )

    logical_shards: StrictInt = Field(
        default=64,
        ge=1,
        le=MAX_BUCKETS,
        json_schema_extra=cel(
            rule(
                "self >= oldSelf",
                "logicalShards cannot be reduced, because buckets never merge: put the old value back, "
                "and lower placement.shards to use fewer servers",
            ),
            rule(
                "self <= oldSelf",
                "logicalShards cannot be raised, because buckets cannot be split: put the old value back, "
                "and raise placement.shards to use more servers",
            ),
        ),
    )
    """Number of buckets: the units that move, and so the most shards the cluster can have.
    It cannot be changed."""
    key: Key = Field(
        json_schema_extra=cel(
            rule(
                "self == oldSelf",
                "key cannot be changed, because it decides where every row lives: put the old values back, "
                "or create another ShardedCluster and load the data into it",
            )
        )
    )
    """The shard key. It cannot be changed."""
    placement: Placement
    """How buckets are spread over physical shards."""
    schema_: Schema = Field(default=Schema(), alias="schema")
    """The application's tables."""
    postgres: Postgres = Postgres()
    """The PostgreSQL servers of every shard."""
    resharding: Resharding = Resharding()
    """How buckets move when placement changes."""

    @model_validator(mode="after")
    def _every_shard_has_a_bucket(self) -> Self:
        if self.placement.shards > self.logical_shards:
            raise ValueError(_TOO_MANY_SHARDS)
        return self


class ShardedCluster(SpecModel):
    """A sharded PostgreSQL database that is resharded online."""

    model_config = ConfigDict(
        json_schema_extra=cel(
            rule(
                f"size(self.metadata.name) <= {MAX_NAME_LENGTH} && self.metadata.name.matches('{_NAME}')",
                _BAD_NAME,
            )
        )
    )

    api_version: Literal["shardwright.dev/v1alpha1"] = "shardwright.dev/v1alpha1"
    kind: Literal["ShardedCluster"] = "ShardedCluster"
    metadata: Metadata
    spec: ClusterSpec
    """The cluster as it should be."""
    status: ClusterStatus = ClusterStatus()
    """The operator's report. The ledgers on the shards are the truth."""

    @field_validator("metadata")
    @classmethod
    def _name_fits_derived_names(cls, metadata: Metadata) -> Metadata:
        if len(metadata.name) > MAX_NAME_LENGTH or not re.fullmatch(_NAME, metadata.name):
            raise ValueError(_BAD_NAME)
        return metadata

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace
