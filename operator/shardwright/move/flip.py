"""Verifying one bucket's copy, and making it the owner.

The order keeps one owner whatever dies: the target is durably `ready` before the source retires, and opens
only once that retirement is durable, which anyone but this mover must prove with a token. Until that
commit the source merely holds locks, which its own timeouts take away from a mover that stops.
"""

import uuid
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager

import psycopg
from psycopg.types.json import Jsonb

from shardwright.ledger.connection import Connection, confirmed
from shardwright.ledger.state import Move
from shardwright.move import catalog
from shardwright.move.checksum import checksum
from shardwright.move.drain import Stream
from shardwright.move.errors import Blocked, MoveError, Recopy
from shardwright.move.link import Link
from shardwright.move.progress import Progress
from shardwright.move.sessions import Sessions
from shardwright.move.sqlcall import pretty_bytes, query, run, send

_LOCK_WAIT_ENDED = (
    psycopg.errors.LockNotAvailable,
    psycopg.errors.QueryCanceled,
    psycopg.errors.DeadlockDetected,
)
_LARGEST_SLICE = 128 * 2**20
_OPEN_GATE = "SELECT pg_advisory_unlock_all(); RESET idle_session_timeout"


class Flipper:
    """`verify` and `flip` yield the name of each step that they finish. If they raise Blocked, nothing is held."""

    def __init__(
        self, sessions: Sessions, progress: Progress, move: Move, link: Link, *, copied: bool
    ) -> None:
        self._sessions, self._progress, self._move, self._link = sessions, progress, move, link
        self._source, self._target = sessions.source.main, sessions.target.main
        self._limits = sessions.limits
        self._copied = copied
        self._epochs = dict(zip(move.buckets, move.epochs, strict=True))
        self._lock_waits: dict[int, float] = {}
        self.verified: dict[int, int] = {}
        """The size of each bucket whose copy has matched, on these sessions."""
        self.forward = Stream(
            link.outgoing,
            sessions.source.aside,
            self._target,
            f"the stream from {move.source} to {move.target}",
        )
        self.back = Stream(
            link.incoming,
            self._target,
            sessions.source.aside,
            f"the way back from {move.target} to {move.source}",
        )

    def verify(self, bucket: int) -> Iterator[str]:
        """Stops the bucket's writers just long enough to open a snapshot of the same moment on each side."""
        readers = (self._sessions.source.workers[0], self._sessions.target.workers[0])
        self.forward.require_caught_up()
        try:
            with self._holding(bucket):
                self._shut(bucket, "SHARE")
                yield "verify-shut"
                self._drain()
                for reader in readers:
                    # The lock keeps out TRUNCATE, which empties a table for older snapshots too.
                    begin = (
                        "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL lock_timeout = '200ms'"
                    )
                    run(reader, begin + "; SELECT shardwright.lock_tables(%s, 'ACCESS SHARE')", bucket)
                # Had this session timed out before the snapshots, the rollback would fail.
                self._source.execute("ROLLBACK")
            yield "snapshots-opened"
            size = self._compare_rows(bucket, readers)
        finally:
            for reader in readers:
                if not self._sessions.ended.is_set():
                    reader.rollback()
        self.verified[bucket] = size
        yield "verified"

    def _compare_rows(
        self, bucket: int, sides: Sequence[Connection], only: Container[str] | None = None
    ) -> int:
        """Gives the tables' size. Comparing `only` some is for a bucket that is shut, and so is not paced."""
        slice_bytes = min(self._progress.max_bytes_per_second or _LARGEST_SLICE, _LARGEST_SLICE)
        listed = [
            [t for t in catalog.tables(side, [bucket]) if only is None or t.name in only] for side in sides
        ]

        def sums(_: int, side: int) -> dict[str, tuple[int, int]] | None:
            def before_slice(size: int) -> None:
                if self._progress.paused:
                    raise Blocked("paused")
                if side == 0 and only is None:
                    self._progress.pace(size)

            try:
                return {t.name: checksum(sides[side], t, slice_bytes, before_slice) for t in listed[side]}
            except Blocked:
                return None

        ours, theirs = self._sessions.spread(sums, (0, 1))
        if ours is None or theirs is None:
            raise Blocked("The move is paused")
        for name in sorted(ours.keys() | theirs.keys()):
            if ours.get(name) != theirs.get(name):
                counts = [f"{side[name][0]} rows" if name in side else "no table" for side in (ours, theirs)]
                raise Recopy(
                    f"the checksum of {name} differs ({counts[0]} on {self._move.source}, "
                    f"{counts[1]} on {self._move.target})",
                    "ChecksumMismatch",
                )
        return sum(table.bytes for table in listed[0])

    def flip(self, bucket: int) -> Iterator[str]:
        source, target, link = self._source, self._target, self._link.id
        size, epoch, token = self.verified[bucket], self._epochs[bucket] + 1, uuid.uuid4()
        self._require_standbys()
        self.back.require_caught_up()
        self.forward.require_caught_up()
        with self._holding(bucket):
            self._compare_definitions(bucket)
            doubtful = {t.name for t in catalog.weak_identities(source, [bucket]) if t.has_lookalikes}
            grants = run(source, "SELECT shardwright.retire(%s, %s, %s, %s)", bucket, epoch, link, token)
            run(source, query("rehearse_at_source"), move=self._move.id, bucket=bucket)
            yield "vacuum-locked"
            with self._target_gate(bucket):
                shown = pretty_bytes(size) + ("" if self._copied else " already in place")
                route = {"move": self._move.id, "source": self._move.source, "target": self._move.target}
                details = Jsonb(route | {"epoch": epoch, "grants": grants, "bytes": size, "size": shown})
                run(
                    target,
                    "SELECT shardwright.make_ready(%s, %s, %s, %s, %s)",
                    bucket,
                    epoch,
                    link,
                    token,
                    details,
                )
                flip = {"bucket": bucket, "epoch": epoch, "token": token, "stream": self.forward.name}
                run(target, query("rehearse_at_target"), **flip)
                yield "target-gate-taken"
                sequences = self._shut(bucket, "ACCESS EXCLUSIVE")
                yield "source-shut"
                self._drain()
                if doubtful:
                    self._compare_rows(bucket, (source, target), only=doubtful)
                yield "drained"
                self._commit_ready(sequences)
                yield "ready"
                self._commit_retirement(bucket, epoch, token)
                yield "retired"
                run(target, f"SELECT shardwright.record_flip(%s); COMMIT; {_OPEN_GATE}", bucket)
        yield "activated"

    def _commit_ready(self, sequences: object) -> None:
        commit = "SELECT shardwright.set_sequences(%s); COMMIT; SELECT shardwright.confirmed(%s)"
        if not run(self._target, commit, Jsonb(sequences), f"{self._limits.drain}s"):
            raise Blocked(f"Flips wait for the synchronous standby of {self._move.target}")

    def _commit_retirement(self, bucket: int, epoch: int, token: uuid.UUID) -> None:
        """The commit point. Meanwhile the target writes the activation, which may be committed if this returns."""
        stage = """BEGIN; SET LOCAL idle_in_transaction_session_timeout = %s;
            SELECT shardwright.require(shardwright.open_bucket(%s, %s, %s), 'the bucket is ready')"""
        commit = "SELECT shardwright.require_wanted(%s); COMMIT; SELECT shardwright.confirmed('1s')"
        staged = send(self._target, stage, f"{self._limits.hold}s", bucket, epoch, token)
        try:
            is_durable = run(self._source, commit, self._move.id)
        finally:
            staged()
        if not is_durable:
            raise MoveError(f"bucket {bucket} waits for the synchronous standby of {self._move.source}")

    def _require_standbys(self) -> None:
        for conn, shard in ((self._source, self._move.source), (self._target, self._move.target)):
            if not confirmed(conn, 1.0):
                raise Blocked(f"Flips wait for the synchronous standby of {shard}")

    def _compare_definitions(self, bucket: int) -> None:
        sides = {self._move.source: self._source, self._move.target: self._target}
        objects = {shard: catalog.definitions(conn, bucket) for shard, conn in sides.items()}
        if name := catalog.first_difference(*objects.values()):
            raise Recopy(f"{name} is not defined alike on {' and '.join(sides)}", "SchemaMismatch")
        for shard, conn in sides.items():
            at_copy = run(
                conn, "SELECT digests ->> %s FROM shardwright.links WHERE id = %s", str(bucket), self._link.id
            )
            if at_copy != catalog.digest(objects[shard]):
                raise Recopy(f"a definition in bucket {bucket} has changed on {shard}", "SchemaMismatch")

    @contextmanager
    def _holding(self, bucket: int) -> Iterator[None]:
        """A transaction on the source that has made autovacuum yield, and stops no traffic yet."""
        lock_wait = self._lock_waits.setdefault(bucket, self._limits.first_lock_wait)
        try:
            run(
                self._source,
                """BEGIN; SET LOCAL idle_in_transaction_session_timeout = %s; SET LOCAL deadlock_timeout = '20ms';
                SET LOCAL lock_timeout = '500ms'; SELECT shardwright.hold_bucket(%s, %s)""",
                f"{self._limits.hold}s",
                bucket,
                self._epochs[bucket],
            )
            yield
        except _LOCK_WAIT_ENDED:
            self._source.rollback()
            self._lock_waits[bucket] = min(2 * lock_wait, self._limits.longest_lock_wait)
            raise catalog.blocked_by_oldest(
                self._source, f"Bucket {bucket} on {self._move.source}", bucket
            ) from None
        except Blocked:
            self._source.rollback()
            raise

    @contextmanager
    def _target_gate(self, bucket: int) -> Iterator[None]:
        """Makes redirected clients wait on the target, and begins a transaction there. A flip that ends well
        opens the gate itself, in its last message.

        That transaction idles while the source waits for its locks. The session's own timeout follows it.
        """
        take = """BEGIN; SET idle_session_timeout = %s; COMMIT;
            BEGIN; SET LOCAL idle_in_transaction_session_timeout = %s; SET LOCAL lock_timeout = '500ms';
            SELECT pg_advisory_lock(shardwright.gate(), %s)"""
        hold = self._limits.hold
        try:
            run(self._target, take, f"{hold}s", f"{self._lock_waits[bucket] + hold}s", bucket)
            yield
        except (Blocked, *_LOCK_WAIT_ENDED):
            self._target.rollback()
            run(self._target, _OPEN_GATE)
            raise

    def _shut(self, bucket: int, mode: str) -> object:
        """Takes the source's gate and locks the tables. One timeout bounds all these waits together.

        With the strongest lock the sequences stop too, and their positions are returned.
        """
        return run(
            self._source,
            """SET LOCAL statement_timeout = %s; SET LOCAL lock_timeout = 0;
            SELECT CASE WHEN %s THEN shardwright.sequences(%s, true) END FROM shardwright.shut(%s, %s);
            SET LOCAL statement_timeout = %s""",
            f"{self._lock_waits[bucket]}s",
            *(mode == "ACCESS EXCLUSIVE", bucket, bucket, mode),
            f"{self._limits.hold}s",
        )

    def _drain(self) -> None:
        if not self.forward.drain(self._limits.drain):
            raise Blocked(f"Flips wait for {self.forward.description}, which is catching up")
