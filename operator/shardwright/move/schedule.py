"""What to do next about placement, given the ledgers and the wishes of the spec. No I/O.

A bucket is in at most one open move and one link. A link that can carry wanted flips is used before it is
closed, since those cost no copy. Nothing is planned from a partial map, but what is already under way is
finished, and a link that harms its shard is always closed.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from shardwright.ledger.state import LinkEnd, Move
from shardwright.ledger.survey import Survey
from shardwright.move.actions import Action, CancelMove, CloseLink, OrderMove, OrderMoves, SteerMove, Tidy
from shardwright.move.admission import admit, batch_sizes, find_candidates, to_copy
from shardwright.move.health import link_fault, retention_fault
from shardwright.move.policy import MOST_FAILED_COPIES, Policy
from shardwright.placement import Plan, plan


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
    moves = survey.open_moves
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
    candidates = list(find_candidates(shard_map, links, moves, destinations, batch_sizes(survey)))
    sound = [c for c in candidates if all(close.link != c.link for close in closing)]
    admitted = admit(survey, policy, links, moves, sound)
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
            actions.append(OrderMoves(orders, to_copy(candidates) if copies else {}))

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
