"""Making the most of a spec that is not valid, so that what already runs is still looked after. No I/O."""

from shardwright.spec import ClusterSpec, Metadata, ShardedCluster, SpecError, parse_cluster
from shardwright.workloads import Manifest

_MINIMAL = {"key": {"column": "unknown"}, "placement": {"shards": 1}}
# While it is not known how long old copies are to be kept, keep them.
_CAUTIOUS = {"resharding": {"paused": True, "rollbackWindow": "8760h"}}


def read_spec(resource: Manifest) -> tuple[ShardedCluster, str | None]:
    """The cluster and None; or else its valid sections, and what is wrong with the others."""
    try:
        return parse_cluster({key: value for key, value in resource.items() if key != "status"}), None
    except SpecError as error:
        problem = str(error)
    spec: Manifest = _MINIMAL | _CAUTIOUS
    # The bucket count limits the shard count, so it goes first.
    for section in sorted(resource.get("spec", {}), key=lambda name: name != "logicalShards"):
        candidate = spec | {section: resource["spec"][section]}
        try:
            ClusterSpec.model_validate(candidate)
        except ValueError:
            continue
        spec = candidate
    metadata = Metadata.model_validate(resource["metadata"])
    return ShardedCluster.model_construct(metadata=metadata, spec=ClusterSpec.model_validate(spec)), problem
