"""What to do next about placement, given the ledgers and the wishes of the spec. No I/O.

A bucket is in at most one open move and one link. A link that can carry wanted flips is used before it is
closed, since those cost no copy. Nothing is planned from a partial map, but what is already under way is
finished, and a link that harms its shard is always closed.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from shardwright.keys import Handover, ShardMap
from shardwright.ledger.state import LinkEnd, Move
from shardwright.ledger.survey import Survey
from shardwright.move.health import link_fault, retention_fault
from shardwright.placement import Plan, plan

MAX_BUCKETS_PER_MOVE = 64
"""A move creates its buckets' tables in one transaction, and a failure repeats its whole copy."""

MOST_FAILED_COPIES = 3
"""Then a move is halved, which shortens its copy and singles out a bucket that cannot be copied."""


@dataclass(frozen=True)
class Policy:
    shards: Sequence[str]
    rollback_window: timedelta = timedelta(minutes=15)
    paused: bool = False
    max_concurrent_moves: int = 2
    max_bytes_per_second: int | None = None
    hold_copies: bool = False
    """A migration is waiting."""
    may_plan: bool = True

    @property
    def preempts(self) -> bool:
        """Whether moves must make way for the migration that is held up by them."""
        return self.hold_copies and self.paused


@dataclass(frozen=True)
class OrderMove:
    source: str
    target: str
    epochs: Mapping[int, int]
    """Of each bucket to move."""
    max_bytes_per_second: int | None = None


@dataclass(frozen=True)
class OrderMoves:
    moves: Sequence[OrderMove]
    to_copy: Mapping[tuple[str, str], Sequence[int]]
    """All that the plan has yet to copy, by source and target. If any of it cannot travel, no move is ordered."""


@dataclass(frozen=True)
class CancelMove:
    source: str
    move: str
    why: str


@dataclass(frozen=True)
class SteerMove:
    source: str
    move: str
    paused: bool
    max_bytes_per_second: int | None


@dataclass(frozen=True)
class CloseLink:
    link: str
    shards: Sequence[str]
    """Those of its two shards that answer."""
    why: str
    broken: bool = False


@dataclass(frozen=True)
class Tidy:
    shard: str
    """It has stray slots, or sessions of a mover that has stopped."""


Action = Handover | OrderMoves | CancelMove | SteerMove | CloseLink | Tidy


@dataclass(frozen=True)
class WayBack:
    open: bool
    until: datetime
    """When the first of its buckets stops being able to go back without a copy."""
    buckets: int


@dataclass(frozen=True)
class Schedule:
    plan: Plan | None
    actions: Sequence[Action]
    queued: int
    removable: Sequence[str]
    way_back: WayBack | None


def schedule(survey: Survey, policy: Policy) -> Schedule:
    shard_map = survey.map
    if shard_map is None:
        return Schedule(None, [], 0, [], None)
    moves = [
        move for ledger in survey.ledgers.values() for move in ledger.moves.values() if move.state == "open"
    ]
    links: dict[str, list[LinkEnd]] = defaultdict(list)
    for ledger in survey.ledgers.values():
        for end in ledger.links.values():
            links[end.id].append(end)
    whole = shard_map.complete and not shard_map.contested and not survey.unread
    wanted = plan(shard_map.layout, policy.shards) if whole else None
    planning = wanted is not None and policy.may_plan
    destinations = {b: t.target for t in wanted.transfers for b in t.buckets} if wanted and planning else {}

    unwanted = [
        CancelMove(m.source, m.id, why)
        for m in moves
        if planning and (why := _why_cancel(m, policy, destinations))
    ]
    rate = policy.max_bytes_per_second
    closing = list(_links_to_close(survey, policy, links, moves, destinations, planning=planning))
    candidates = list(_candidates(shard_map, links, moves, destinations, _batch_sizes(survey)))
    sound = [c for c in candidates if all(close.link != c.link for close in closing)]
    admitted = _admit(survey, policy, links, moves, sound)
    # The limit is the cluster's, so it is shared by the moves that run.
    share = rate and max(1, rate // max(1, len(moves) - len(unwanted) + len(admitted)))

    actions: list[Action] = list(shard_map.handovers.values())
    actions += [
        Tidy(name) for name, ledger in survey.ledgers.items() if ledger.stray_slots or ledger.stuck_sessions
    ]
    actions += unwanted
    actions += [
        SteerMove(move.source, move.id, policy.paused, share)
        for move in moves
        if all(cancel.move != move.id for cancel in unwanted)
        and (move.paused, move.max_bytes_per_second) != (policy.paused, share)
    ]
    actions += closing
    for copies in (False, True):
        if orders := [
            OrderMove(c.source, c.target, c.epochs, share) for c in admitted if (not c.link) == copies
        ]:
            actions.append(OrderMoves(orders, _to_copy(candidates) if copies else {}))

    busy = {name for ends in links.values() for end in ends for name in (end.shard, end.peer)}
    busy |= {name for move in moves for name in (move.source, move.target)} | set(shard_map.layout.values())
    removable = sorted(survey.ledgers.keys() - busy - set(policy.shards)) if planning else []
    usable = [ends for link, ends in links.items() if all(close.link != link for close in closing)]
    return Schedule(
        wanted, actions, len(candidates) - len(admitted), removable, _way_back(survey, policy, usable)
    )


def _why_cancel(move: Move, policy: Policy, destinations: Mapping[int, str]) -> str | None:
    failing = move.failed_copies >= MOST_FAILED_COPIES
    if any(destinations.get(bucket) != move.target for bucket in move.remaining):
        return "the plan has changed"
    if move.remaining and (policy.preempts or (policy.hold_copies and failing)):
        return "a migration goes first"
    if failing and len(move.remaining) > 1:
        return "its copy keeps failing, and will be tried in smaller parts"
    return None


def _batch_sizes(survey: Survey) -> dict[str, int]:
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


def _flipped_at(ends: Sequence[LinkEnd]) -> datetime | None:
    return max((end.flipped_at for end in ends if end.flipped_at), default=None)


def _links_to_close(
    survey: Survey,
    policy: Policy,
    links: Mapping[str, Sequence[LinkEnd]],
    moves: Sequence[Move],
    destinations: Mapping[int, str],
    *,
    planning: bool,
) -> Iterator[CloseLink]:
    for link, ends in links.items():
        pair = {ends[0].shard, ends[0].peer}
        shards = sorted(pair & survey.ledgers.keys())
        buckets = {bucket for end in ends for bucket in end.buckets}
        heading = {destinations[bucket] for bucket in buckets & destinations.keys()}
        flipped_at, is_needed = _flipped_at(ends), bool(heading & pair) and not policy.preempts
        if harm := next(filter(None, map(retention_fault, ends)), None):
            yield CloseLink(link, shards, harm, broken=True)
        elif len(shards) < 2 or any({m.source, m.target} == pair and buckets & set(m.buckets) for m in moves):
            continue  # a mover looks after the link that it uses
        elif flipped_at is None and not is_needed and planning:
            yield CloseLink(link, shards, "its move is no longer wanted")
        elif fault := link_fault(ends):
            yield CloseLink(link, shards, fault, broken=True)
        elif is_needed or not planning:
            continue
        elif heading and not (policy.paused or policy.hold_copies):
            yield CloseLink(link, shards, "some of its buckets must move on to another shard")
        elif flipped_at and flipped_at + policy.rollback_window <= survey.ledgers[ends[0].shard].read_at:
            yield CloseLink(link, shards, "the rollback window is over")


@dataclass(frozen=True)
class _Candidate:
    source: str
    target: str
    epochs: Mapping[int, int]
    link: str | None
    """The link that already has the buckets on the target."""
    held: bool
    """By a link to a third shard, which has to close first."""


def _candidates(
    shard_map: ShardMap,
    links: Mapping[str, Sequence[LinkEnd]],
    moves: Sequence[Move],
    destinations: Mapping[int, str],
    batch_sizes: Mapping[str, int],
) -> Iterator[_Candidate]:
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
        size = len(buckets) if link else batch_sizes[source]
        for start in range(0, len(buckets), size):
            batch = buckets[start : start + size]
            held = link is None and any(bucket in linked for bucket in batch)
            yield _Candidate(source, target, {b: shard_map.owners[b].epoch for b in batch}, link, held)


def _admit(
    survey: Survey,
    policy: Policy,
    links: Mapping[str, Sequence[LinkEnd]],
    moves: Sequence[Move],
    candidates: Sequence[_Candidate],
) -> list[_Candidate]:
    """Those that fit the limits. Shards that are not yet busy go first, which spreads the load."""
    linked = {bucket: end.id for ends in links.values() for end in ends for bucket in end.buckets}
    links_in_use = {linked[bucket] for move in moves for bucket in move.buckets if bucket in linked}
    link_count = Counter(end.shard for ends in links.values() for end in ends)
    link_count.update(n for m in moves if linked.keys().isdisjoint(m.buckets) for n in (m.source, m.target))
    load = Counter(name for move in moves for name in (move.source, move.target))

    def fits(candidate: _Candidate) -> bool:
        if candidate.link:
            return candidate.link not in links_in_use
        has_room = all(
            name in survey.ledgers and link_count[name] < survey.ledgers[name].max_links
            for name in (candidate.source, candidate.target)
        )
        return has_room and not candidate.held and not policy.hold_copies

    admitted: list[_Candidate] = []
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


def _to_copy(candidates: Sequence[_Candidate]) -> dict[tuple[str, str], list[int]]:
    by_pair: dict[tuple[str, str], list[int]] = defaultdict(list)
    for candidate in candidates:
        if not candidate.link:
            by_pair[candidate.source, candidate.target] += candidate.epochs
    return dict(by_pair)


def _way_back(survey: Survey, policy: Policy, links: Sequence[Sequence[LinkEnd]]) -> WayBack | None:
    flipped = [(ends, at) for ends in links if (at := _flipped_at(ends))]
    if not flipped:
        return None
    rows = (row for ledger in survey.ledgers.values() for row in ledger.buckets.values())
    ids = {ends[0].id for ends, _ in flipped}
    return WayBack(
        open=all(not link_fault(ends) and all(end.slot_active for end in ends) for ends, _ in flipped),
        until=min(at for _, at in flipped) + policy.rollback_window,
        buckets=sum(row.link in ids and row.state == "retired" for row in rows),
    )
