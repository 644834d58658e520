"""spec.postgres: the servers of every shard."""

import re
from typing import Annotated, Self

from pydantic import Field, StrictInt, field_validator, model_validator

from shardwright.spec.base import SpecModel, cel, rule
from shardwright.spec.values import IntOrString, ObjectName, Quantity, amount

MAX_INSTANCES = 9
MIN_STORAGE = "256Mi"

# Durability, replication, TLS and moves depend on these.
RESERVED_PARAMETERS = (
    "archive_command",
    "archive_library",
    "archive_mode",
    "cluster_name",
    "config_file",
    "data_directory",
    "default_transaction_read_only",
    "fsync",
    "full_page_writes",
    "hba_file",
    "hot_standby",
    "ident_file",
    "include",
    "include_dir",
    "include_if_exists",
    "listen_addresses",
    "max_active_replication_origins",
    "max_logical_replication_workers",
    "max_prepared_transactions",
    "max_replication_slots",
    "max_wal_senders",
    "max_worker_processes",
    "password_encryption",
    "port",
    "primary_conninfo",
    "primary_slot_name",
    "recovery_min_apply_delay",
    "restore_command",
    "session_replication_role",
    "ssl",
    "ssl_ca_file",
    "ssl_cert_file",
    "ssl_key_file",
    "synchronous_commit",
    "synchronous_standby_names",
    "unix_socket_directories",
    "wal_level",
    "wal_log_hints",
    "wal_retrieve_retry_interval",
)
_PARAMETER_NAME = "^[A-Za-z_][A-Za-z0-9_.]*$"
_IS_RESERVED = f"name.lowerAscii() in {list(RESERVED_PARAMETERS)}"
_RESERVED = "is set by the operator, which depends on it: remove it"
_BAD_NAME = "a parameter's name may hold only letters, digits, '_' and '.'"
_TOO_SMALL = f"must be at least {MIN_STORAGE}: give a size with its unit, such as 10Gi"
_OVER_LIMIT = "a request is above its limit: lower the request or raise the limit"


class Amounts(SpecModel):
    cpu: Quantity | None = None
    """Cores, such as 2 or 500m."""
    memory: Quantity | None = None
    """Memory, such as 4Gi."""
    ephemeral_storage: Quantity | None = Field(default=None, alias="ephemeral-storage")
    """Local scratch space, such as 1Gi."""


class Resources(SpecModel):
    requests: Amounts | None = None
    """What each pod is guaranteed."""
    limits: Amounts | None = None
    """The most that each pod may use."""

    @model_validator(mode="after")
    def _requests_fit_limits(self) -> Self:
        if self.requests and self.limits:
            requests, limits = self.requests.to_wire(), self.limits.to_wire()
            if any(amount(requests[name]) > amount(limits[name]) for name in requests.keys() & limits):
                raise ValueError(_OVER_LIMIT)
        return self


def _fits_limit(name: str) -> dict[str, str]:
    request, limit = f"self.requests.{name}", f"self.limits.{name}"
    return rule(
        f"!has(self.requests) || !has(self.limits) || !has({request}) || !has({limit})"
        f" || !quantity(string({request})).isGreaterThan(quantity(string({limit})))",
        _OVER_LIMIT,
    )


class Storage(SpecModel):
    size: Quantity = Field(
        default="10Gi",
        json_schema_extra=cel(
            rule(f"!quantity(string(self)).isLessThan(quantity('{MIN_STORAGE}'))", _TOO_SMALL)
        ),
    )
    """Size of each pod's volume, for data and WAL together; at least 256Mi."""
    storage_class: ObjectName | None = None
    """StorageClass of the volumes. Without it, the Kubernetes cluster's default."""

    @field_validator("size")
    @classmethod
    def _large_enough(cls, size: int | str) -> int | str:
        if amount(size) < amount(MIN_STORAGE):
            raise ValueError(_TOO_SMALL)
        return size

    @property
    def size_bytes(self) -> int:
        return int(amount(self.size))


class SecretReference(SpecModel):
    name: ObjectName
    """Name of a Secret in the same namespace."""


class Postgres(SpecModel):
    instances: StrictInt = Field(default=2, ge=1, le=MAX_INSTANCES)
    """Pods per shard, the primary included. Above 1, replication is synchronous and failover automatic."""
    image: Annotated[str, Field(max_length=512, pattern=r"^\S+$")] | None = None
    """Image with PostgreSQL 15 to 18 and Patroni 4. Without it, the operator's default. A change replaces
    the pods one at a time, and must keep PostgreSQL's major version."""
    image_pull_secrets: list[SecretReference] = Field(default=[], max_length=16)
    """Secrets for pulling the images of the PostgreSQL and mover pods."""
    resources: Resources = Field(
        default=Resources(),
        json_schema_extra=cel(*map(_fits_limit, ["cpu", "memory", "ephemeral__dash__storage"])),
    )
    """CPU and memory of each PostgreSQL pod. A change replaces the pods one at a time."""
    parameters: dict[str, IntOrString] = Field(
        default={},
        max_length=200,
        json_schema_extra=cel(
            rule(f"self.all(name, name.matches('{_PARAMETER_NAME}'))", _BAD_NAME),
            rule(
                f"!self.exists(name, {_IS_RESERVED})",
                f"a parameter {_RESERVED}",
                messageExpression=f"'%s {_RESERVED}'.format([self.filter(name, {_IS_RESERVED})[0]])",
            ),
        ),
    )
    """PostgreSQL settings, such as `work_mem: 16MB`. Put quotes around values such as "off" and "1.1".
    Servers are restarted when a setting needs it. Settings that the operator depends on are refused."""
    storage: Storage = Field(
        default=Storage(),
        json_schema_extra=cel(
            rule(
                "self == oldSelf",
                "storage cannot be changed: put the old values back, and for more room raise "
                "placement.shards or expand the PersistentVolumeClaims themselves",
            )
        ),
    )
    """Each pod's volume. It cannot be changed."""

    @field_validator("parameters")
    @classmethod
    def _not_reserved(cls, parameters: dict[str, int | str]) -> dict[str, int | str]:
        for name, value in parameters.items():
            if not re.fullmatch(_PARAMETER_NAME, name):
                raise ValueError(f"{name!r}: {_BAD_NAME}")
            if name.lower() in RESERVED_PARAMETERS:
                raise ValueError(f"{name} {_RESERVED}")
            if not str(value).isprintable():
                raise ValueError(f"{name} has a line break or another control character: remove it")
            # Patroni would put its own default in place of such a value, without a word.
            if name.lower() == "max_connections" and str(value).isdigit() and int(value) < 25:
                raise ValueError("max_connections must be at least 25")
        return parameters
