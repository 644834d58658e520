"""Which shards run, join and leave, and when the first buckets are made. No I/O.

Invariants:
- A shard is listed in the ledgers before it is given a bucket, and stays listed until it has none.
- A blank server becomes a shard only if no bucket can have been on it.
- A shard is stopped only while every bucket is known to be elsewhere.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

from shardwright.controller.findings import in_order
from shardwright.ledger.directory import Shard
from shardwright.ledger.founding import HOME_SHARD, has_unopened_buckets
from shardwright.ledger.survey import Survey
from shardwright.move.actions import CloseLink
from shardwright.move.schedule import Schedule
from shardwright.placement import shard_names
from shardwright.spec import ShardedCluster
from shardwright.spec.values import amount
from shardwright.workloads import Manifest, ShardState, names


def wanted(cluster: ShardedCluster) -> list[str]:
    return shard_names(cluster.spec.placement.shards)


def listed(survey: Survey) -> set[str]:
    return {name for ledger in survey.ledgers.values() for name in ledger.shards}


def is_whole(survey: Survey) -> bool:
    """Whether every bucket has exactly one known owner."""
    shard_map = survey.map
    return shard_map is not None and shard_map.complete and not shard_map.contested


def with_silent(survey: Survey, shards: Mapping[str, ShardState], lost: Collection[str] = ()) -> Survey:
    """Adds the shards that were not asked for want of a primary. The `lost` have no data, and count as blank.

    One that has never joined is left out once the map is whole, so that it holds nothing up.
    """
    silent = [name for name, state in shards.items() if state.primary is None]
    unreachable = {**survey.unreachable, **{name: "it has no primary" for name in silent if name not in lost}}
    if is_whole(survey):
        members = listed(survey) | _involved(survey)
        unreachable = {name: error for name, error in unreachable.items() if name in members}
    return replace(survey, blank=[*survey.blank, *lost], unreachable=unreachable)


def to_install(survey: Survey, spec_shards: Collection[str], *, founded: bool) -> list[str]:
    """Call this only if there is no fault."""
    if founded and not is_whole(survey):
        return []
    # A shard that has not answered yet might show that the cluster was founded after all.
    if not founded and not set(spec_shards) <= {*survey.ledgers, *survey.blank}:
        return []
    members = {*spec_shards, *listed(survey)}
    return in_order(name for name in survey.blank if name in members)


def may_found(
    survey: Survey, spec_shards: Collection[str], shards: Mapping[str, ShardState], *, replicated: bool
) -> bool:
    """Whether every shard of a new cluster is up, with its standby."""
    return all(
        name in survey.ledgers and (shards[name].synchronous or not replicated) for name in spec_shards
    )


def must_open(survey: Survey) -> bool:
    """Whether the first buckets are all built, and some still shut."""
    home = survey.ledgers.get(HOME_SHARD)
    return bool(home and home.founding_complete and any(map(has_unopened_buckets, survey.ledgers.values())))


def directory(
    cluster: ShardedCluster, survey: Survey, leaving: Collection[str] = (), claims: Collection[Manifest] = ()
) -> dict[str, Shard]:
    """The list that every ledger should hold."""
    postgres = cluster.spec.postgres
    joining = survey.ledgers.keys() & wanted(cluster)
    return {
        name: Shard(
            name,
            names.shard_host(cluster, name),
            names.POSTGRES_PORT,
            replicated=postgres.instances > 1,
            capacity_bytes=_capacity(cluster, name, claims),
        )
        for name in in_order((listed(survey) | joining | _involved(survey)) - set(leaving))
    }


def _capacity(cluster: ShardedCluster, shard: str, claims: Collection[Manifest]) -> int:
    """The smallest of the shard's volumes, which someone may have expanded."""
    sizes = [
        int(amount(size))
        for claim in claims
        if names.is_claim(cluster, claim["metadata"]["name"], shard)
        and (size := claim.get("status", {}).get("capacity", {}).get("storage"))
    ]
    return min(sizes, default=cluster.spec.postgres.storage.size_bytes)


def to_stop(
    survey: Survey, spec_shards: Collection[str], running: Collection[str], *, founded: bool = True
) -> list[str]:
    """Shards that neither the spec nor any ledger has a use for."""
    if founded and (not is_whole(survey) or survey.unread):
        return []
    return in_order(set(running) - {*spec_shards, *listed(survey), *_involved(survey)})


def without(survey: Survey, shards: Collection[str]) -> Survey:
    ledgers = {name: ledger for name, ledger in survey.ledgers.items() if name not in shards}
    return replace(survey, ledgers=ledgers, blank=[name for name in survey.blank if name not in shards])


def kept_for_way_back(survey: Survey, schedule: Schedule) -> set[str]:
    closing = {action.link for action in schedule.actions if isinstance(action, CloseLink)}
    ends = (end for ledger in survey.ledgers.values() for end in ledger.links.values())
    return {end.shard for end in ends if schedule.way_back and end.id not in closing}


def _involved(survey: Survey) -> set[str]:
    shard_map = survey.map
    shards = set(shard_map.layout.values()) if shard_map else set()
    for name, ledger in survey.ledgers.items():
        peers = [end.peer for end in ledger.links.values()]
        peers += [move.target for move in ledger.moves.values() if move.state == "open"]
        shards.update([name, *peers] if peers else [])
    return shards
