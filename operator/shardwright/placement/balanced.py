"""The `balanced` planner. From any layout, its plans are:

- balanced: the shards' counts end up at most one apart;
- minimal: no balanced layout is fewer moves away;
- stable: after any part of a plan is done, planning again gives exactly the rest.

Each number of shards also has a canonical layout, and a plan from one always ends at another. So the layout
does not depend on the counts that came before: it can be worked out offline, and putting an old count back
reverses the very same moves.
"""

from collections.abc import Iterable, Mapping, Sequence

from shardwright.placement.model import Plan


def first_layout(buckets: int, shards: Sequence[str]) -> list[str]:
    """The shard of each of a new cluster's buckets, in order of id."""
    homes = _canonical(range(buckets), shards)
    return [homes[bucket] for bucket in range(buckets)]


def plan(layout: Mapping[int, str], shards: Sequence[str]) -> Plan:
    """Evens out `layout` over `shards`, which are in order of number. Any other shard is emptied."""
    homes = _canonical(layout, shards)
    held: dict[str, list[int]] = {shard: [] for shard in shards}
    for bucket, shard in layout.items():
        held.setdefault(shard, []).append(bucket)
    quotas = _quotas(len(layout), {shard: len(held[shard]) for shard in shards})

    leaving = []
    for shard, buckets in held.items():
        buckets.sort(key=lambda bucket: (homes[bucket] != shard, bucket))
        leaving += buckets[quotas.get(shard, 0) :]

    room = {shard: quota - len(held[shard]) for shard, quota in quotas.items()}
    after = dict(layout)
    displaced = []
    for bucket in sorted(leaving):
        if room[homes[bucket]] > 0:
            room[homes[bucket]] -= 1
            after[bucket] = homes[bucket]
        else:
            displaced.append(bucket)
    vacancies = [shard for shard in shards for _ in range(room[shard])]
    after.update(zip(displaced, vacancies, strict=True))
    return Plan.between(layout, after)


def _quotas(buckets: int, counts: Mapping[str, int]) -> dict[str, int]:
    """The extra buckets stay first with shards that already have them, since each of those saves a move."""
    floor, extras = divmod(buckets, len(counts))
    claimants = sorted(counts, key=lambda shard: counts[shard] <= floor)
    return {shard: floor + (rank < extras) for rank, shard in enumerate(claimants)}


def _canonical(buckets: Iterable[int], shards: Sequence[str]) -> dict[int, str]:
    """The layout reached by growing from one shard, each newcomer taking the others' highest buckets."""
    if not shards or len(set(shards)) != len(shards):
        raise ValueError(f"a layout needs one or more shards, each named once, and got {list(shards)}")
    held = [sorted(buckets)]
    total = len(held[0])
    for count in range(2, len(shards) + 1):
        floor, extras = divmod(total, count)
        taken = []
        for index, own in enumerate(held):
            quota = floor + (index < extras)
            taken += own[quota:]
            del own[quota:]
        held.append(sorted(taken))
    return {bucket: shard for shard, own in zip(shards, held, strict=True) for bucket in own}
