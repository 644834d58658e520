"""From a resource, as YAML or the API gives it, to its model."""

from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from shardwright.spec.base import SpecModel
from shardwright.spec.cluster import ShardedCluster
from shardwright.spec.move import ShardMove

Resource = TypeVar("Resource", bound=SpecModel)

_CAUSES = {
    "extra_forbidden": "unknown field: check its spelling with `kubectl explain`, or remove it",
    "missing": "this field is required",
    "model_type": "should be a mapping of fields",
    "dict_type": "should be a mapping",
}


class SpecError(ValueError):
    """A resource is not valid. The message names each field at fault, and the cause."""


def parse_cluster(resource: object) -> ShardedCluster:
    return _parse(ShardedCluster, resource)


def parse_move(resource: object) -> ShardMove:
    return _parse(ShardMove, resource)


def _parse(model: type[Resource], resource: object) -> Resource:
    try:
        return model.model_validate(_without_nulls(resource), by_alias=True, by_name=False)
    except ValidationError as error:
        raise SpecError("; ".join(map(_describe, error.errors()))) from None


def _without_nulls(value: Any) -> Any:
    """The API server treats a field with no value as absent."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    return value


def _describe(error: ErrorDetails) -> str:
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error["loc"])
    cause = _CAUSES.get(error["type"]) or error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return f"{path.removeprefix('.') or 'the resource'}: {cause}"
