"""Cutting a plan into moves, and choosing which may start now. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from shardwright.keys import ShardMap
from shardwright.ledger.state import LinkEnd, Move
from shardwright.ledger.survey import Survey
from shardwright.move.policy import MAX_BUCKETS_PER_MOVE, MOST_FAILED_COPIES, Policy


def batch_sizes(survey: Survey) -> dict[str, int]:
    """For each source, half of its smallest move that was lately given up."""
    return {
        name: min(
            (
                max(1, len(move.buckets) // 2)
                for move in ledger.moves.values()
                if move.failed_copies >= MOST_FAILED_COPIES
                and move.ended_at
                and ledger.read_at - move.ended_at < timedelta(days=1)
            ),
            default=MAX_BUCKETS_PER_MOVE,
        )
        for name, ledger in survey.ledgers.items()
    }


@dataclass(frozen=True)
class Candidate:
    source: str
    target: str
    epochs: Mapping[int, int]
    link: str | None
    """The link that already has the buckets on the target."""
    held: bool
    """By a link to a third shard, which has to close first."""


def find_candidates(
    shard_map: ShardMap,
    links: Mapping[str, Sequence[LinkEnd]],
    moves: Sequence[Move],
    destinations: Mapping[int, str],
    sizes: Mapping[str, int],
) -> Iterator[Candidate]:
    """The moves that the plan needs and that are not yet ordered, those without a copy first."""
    ordered = {bucket for move in moves for bucket in move.remaining}
    linked = {bucket: end for ends in links.values() for end in ends for bucket in end.buckets}
    groups: dict[tuple[str, str, str | None], list[int]] = defaultdict(list)
    for bucket, target in sorted(destinations.items()):
        if bucket not in ordered and (owner := shard_map.owners.get(bucket)):
            end = linked.get(bucket)
            warm = end is not None and {end.shard, end.peer} == {owner.shard, target}
            groups[owner.shard, target, end.id if end and warm else None].append(bucket)
    for (source, target, link), buckets in sorted(groups.items(), key=lambda group: group[0][2] is None):
        size = len(buckets) if link else sizes[source]
        for start in range(0, len(buckets), size):
            batch = buckets[start : start + size]
            held = link is None and any(bucket in linked for bucket in batch)
            yield Candidate(source, target, {b: shard_map.owners[b].epoch for b in batch}, link, held)


def admit(
    survey: Survey,
    policy: Policy,
    links: Mapping[str, Sequence[LinkEnd]],
    moves: Sequence[Move],
    candidates: Sequence[Candidate],
) -> list[Candidate]:
    """Those that fit the limits. Shards that are not yet busy go first, which spreads the load."""
    linked = {bucket: end.id for ends in links.values() for end in ends for bucket in end.buckets}
    links_in_use = {linked[bucket] for move in moves for bucket in move.buckets if bucket in linked}
    link_count = Counter(end.shard for ends in links.values() for end in ends)
    link_count.update(n for m in moves if linked.keys().isdisjoint(m.buckets) for n in (m.source, m.target))
    load = Counter(name for move in moves for name in (move.source, move.target))

    def fits(candidate: Candidate) -> bool:
        if candidate.link:
            return candidate.link not in links_in_use
        has_room = all(
            name in survey.ledgers and link_count[name] < survey.ledgers[name].max_links
            for name in (candidate.source, candidate.target)
        )
        return has_room and not candidate.held and not policy.hold_copies

    admitted: list[Candidate] = []
    while not policy.paused and len(moves) + len(admitted) < policy.max_concurrent_moves:
        fitting = [candidate for candidate in candidates if candidate not in admitted and fits(candidate)]
        if not fitting:
            break
        chosen = min(fitting, key=lambda c: (c.link is None, load[c.source] + load[c.target]))
        admitted.append(chosen)
        load.update((chosen.source, chosen.target))
        if chosen.link:
            links_in_use.add(chosen.link)
        else:
            link_count.update((chosen.source, chosen.target))
    return admitted


def to_copy(candidates: Sequence[Candidate]) -> dict[tuple[str, str], list[int]]:
    by_pair: dict[tuple[str, str], list[int]] = defaultdict(list)
    for candidate in candidates:
        if not candidate.link:
            by_pair[candidate.source, candidate.target] += candidate.epochs
    return dict(by_pair)
