"""One attempt at a move: from whatever the ledgers say, to the end or the first error."""

import logging
from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import TypeVar

from shardwright.ledger.directory import map_of
from shardwright.ledger.state import Ledger, Move, read_ledger
from shardwright.move import catalog, copy, link
from shardwright.move.cleanup import close_link, finish_handover
from shardwright.move.dump import read_blueprint
from shardwright.move.errors import Blocked, LockedOut, MoveError
from shardwright.move.flip import Flipper
from shardwright.move.health import link_fault
from shardwright.move.identity import lend_identities
from shardwright.move.link import Link
from shardwright.move.progress import Progress
from shardwright.move.sessions import UNHURRIED, Sessions
from shardwright.move.sqlcall import pretty_bytes

log = logging.getLogger(__name__)
Result = TypeVar("Result")

_AFTER_A_FLIP = 0.03


class Attempt:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._source, self._target = sessions.source.main, sessions.target.main
        self._progress = Progress(sessions)
        self.is_copying = False
        """Whether an error now wastes a copy."""

    def steps(self) -> Iterator[str]:
        """Yields the name of each step as it is finished. Ends normally only when the move is over."""
        self._sessions.take_over()
        source, target = self._read_ledgers()
        move = source.moves.get(self._sessions.move)
        if move is None or move.state != "open":
            return
        if move.target != target.shard or source.cluster_id != target.cluster_id:
            raise MoveError(
                f"the move is to {move.target}, but --target is {target.shard} of {target.cluster_id}"
            )
        self._progress.pulse()
        self._sessions.keep_alive(self._progress.pulse)
        yield "taken-over"
        for handover in map_of([source, target]).handovers.values():
            conns = {source.shard: self._source, target.shard: self._target}
            finish_handover(conns[handover.source], conns[handover.target], handover)
        if move.remaining:
            self._progress.wait_while_paused()
            joined = self._usable_link(move, source, target)
            copied = joined is None or source.links[joined.id].move == move.id
            if joined is None:
                joined = yield from self._copy(move, source)
            self._progress.link = joined.id
            yield from self._flip_all(
                move, Flipper(self._sessions, self._progress, move, joined, copied=copied)
            )
        self._finish(move)
        yield "done"

    def _read_ledgers(self) -> tuple[Ledger, Ledger]:
        source, target = read_ledger(self._source), read_ledger(self._target)
        if source is None or target is None:
            raise MoveError(f"the {'target' if source else 'source'} has no ledger")
        return source, target

    def _usable_link(self, move: Move, source: Ledger, target: Ledger) -> Link | None:
        """The link that already carries all that is left. Any other that is in the way gets closed."""
        found = {
            ledger.buckets[bucket].link if bucket in ledger.buckets else None
            for ledger in (source, target)
            for bucket in move.remaining
        }
        for link_id in sorted(filter(None, found)):
            ends = [ledger.links[link_id] for ledger in (source, target) if link_id in ledger.links]
            if any({end.shard, end.peer} != {move.source, move.target} for end in ends):
                raise MoveError(f"waiting for the way back of move {ends[0].move} to be closed")
            fault = link_fault(ends)
            if fault is None and len(found) == 1:
                return Link(link_id, source.links[link_id].origin)
            if all(end.state != "closing" for end in ends):
                why = fault or "the earlier copy holds only some of the buckets"
                self._progress.announce(
                    "CopyRestarted", f"Copying to {move.target} again: {why}", warning=True
                )
            close_link(link_id, {move.source: self._source, move.target: self._target})
        return None

    def _copy(self, move: Move, ledger: Ledger) -> Generator[str, None, Link]:
        sessions, progress, source, target = self._sessions, self._progress, self._source, self._target
        epochs = {bucket: ledger.buckets[bucket].epoch for bucket in move.remaining}
        buckets, joined = list(epochs), Link.new()
        catalog.require_movable(source, buckets)
        catalog.require_same_types(source, target, move.target)
        projected = catalog.require_room(target, move.target, catalog.size(source, buckets))
        self._patiently(lambda _: lend_identities(source, buckets))
        yield "checked"
        link.open_at_source(source, joined, move.id, move.target, epochs)
        progress.link = joined.id
        yield "published"
        blueprint = read_blueprint(sessions, buckets)
        link.open_at_target(source, target, joined, move.id, blueprint.before_rows, projected)
        yield "tables-created"
        with sessions.open(sessions.source.conninfo, UNHURRIED, replication="database") as exporter:
            snapshot = self._patiently(partial(link.create_slot_with_snapshot, exporter, source, joined))
            copy.adopt_snapshot(sessions, snapshot)
        yield "slot-created"
        tables = catalog.tables(source, buckets)
        progress.bytes_total, progress.bytes_copied = sum(table.bytes for table in tables), 0
        progress.enter("Copying")
        self.is_copying = True
        progress.announce(
            "CopyStarted",
            f"Copying {len(buckets)} bucket{'s' * (len(buckets) != 1)} from {move.source} to {move.target}: "
            f"{pretty_bytes(progress.bytes_total)}",
        )
        copy.copy_rows(sessions, progress, joined, tables)
        yield "rows-copied"
        progress.enter("Indexing")
        copy.build_indexes(sessions, joined, blueprint, tables)
        link.record_digests(target, joined, buckets)
        yield "indexed"
        progress.enter("Streaming")
        as_admin = any(table.forces_row_security for table in tables)
        link.subscribe(target, source, ledger.shards[move.source], joined, joined.outgoing, as_admin=as_admin)
        link.publish_way_back(target, joined, buckets)
        link.subscribe(source, target, ledger.shards[move.target], joined, joined.incoming, as_admin=as_admin)
        link.empty_way_back(target, joined, buckets)
        yield "subscribed"
        link.start_streaming(target, joined, joined.outgoing)
        self._patiently(partial(link.create_way_back_slot, sessions.target.workers[0], joined))
        link.start_streaming(source, joined, joined.incoming)
        self.is_copying = False
        yield "streaming"
        return joined

    def _patiently(self, step: Callable[[float], Result]) -> Result:
        """Gives a step ever more seconds to wait. A slot must outwait the transactions that are open, and
        holds up nobody meanwhile."""
        patience = 2.0
        while True:
            try:
                result = step(patience)
            except Blocked as blocker:
                self._progress.blocked(blocker)
                self._sessions.sleep(min(patience / 4, 10.0))
                patience = min(2 * patience, 600.0)
            else:
                self._progress.unblocked()
                return result

    def _flip_all(self, move: Move, flipper: Flipper) -> Iterator[str]:
        """A bucket that is busy goes to the back of the queue. The rest between its tries grows with the wait."""
        waiting = list(move.remaining)
        rest = 0.05
        while waiting:
            self._progress.wait_while_paused()
            bucket = waiting.pop(0)
            try:
                if bucket not in flipper.verified:
                    self._progress.enter("Verifying")
                    yield from flipper.verify(bucket)
                self._progress.wait_while_paused()
                self._progress.enter("Flipping")
                yield from flipper.flip(bucket)
            except Blocked as blocker:
                self._progress.blocked(blocker)
                waiting.append(bucket)
                self._sessions.sleep(rest)
                rest = min(2 * rest, 10.0 if isinstance(blocker, LockedOut) else 0.5)
            else:
                # The clients that waited all arrive now, with cold caches. The next checksum can let them go first.
                self._sessions.sleep(_AFTER_A_FLIP)
                log.info("Moved bucket %s from %s to %s", bucket, move.source, move.target)
                self._progress.unblocked()
                rest = 0.05

    def _finish(self, move: Move) -> None:
        self._source.execute(
            """UPDATE shardwright.moves SET state = 'done', phase = 'Completed', ended_at = now(), blocker = NULL,
            lag_bytes = NULL, bytes_total = coalesce(%s, bytes_total), bytes_copied = coalesce(%s, bytes_copied)
            WHERE id = %s AND state = 'open'""",
            [self._progress.bytes_total, self._progress.bytes_copied, move.id],
        )

    @property
    def link_id(self) -> str | None:
        return self._progress.link
