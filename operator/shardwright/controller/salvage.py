"""Making the most of a spec that is not valid, so that what already runs is still looked after. No I/O."""

from contextlib import suppress

from pydantic import ValidationError

from shardwright.spec import ClusterSpec, Metadata, ShardedCluster, SpecError, parse_cluster
from shardwright.workloads import Manifest

_MINIMAL = {"key": {"column": "unknown"}, "placement": {"shards": 1}}
# While it is not known how long old copies are to be kept, keep them.
_CAUTIOUS = {"resharding": {"rollbackWindow": "8760h"}}


def read_spec(resource: Manifest) -> tuple[ShardedCluster, str | None]:
    """The cluster and None; or else its valid fields, and what is wrong with the others."""
    try:
        return parse_cluster({key: value for key, value in resource.items() if key != "status"}), None
    except SpecError as error:
        problem = str(error)
    spec: Manifest = _MINIMAL | _CAUTIOUS
    # The bucket count limits the shard count, so it goes first.
    for name, section in sorted(resource["spec"].items(), key=lambda item: item[0] != "logicalShards"):
        for part in [{key: section[key]} for key in section] if isinstance(section, dict) else [section]:
            candidate = spec | {name: spec.get(name, {}) | part if isinstance(part, dict) else part}
            with suppress(ValidationError):
                ClusterSpec.model_validate(candidate)
                spec = candidate
    metadata = Metadata.model_validate(resource["metadata"])
    return ShardedCluster.model_construct(metadata=metadata, spec=ClusterSpec.model_validate(spec)), problem
