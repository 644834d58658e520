"""Bringing the whole cluster up to its migrations.

There is no lock to lose. Whoever records a step on the home shard has decided it, and every other change is a
compare-and-set in the transaction that makes it, so any run can finish what another began.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from typing import TypeVar

from shardwright.ledger.connection import connect, scalar
from shardwright.ledger.directory import map_of
from shardwright.ledger.founding import HOME_SHARD
from shardwright.schema.errors import SchemaError, talking_to
from shardwright.schema.execute import SETTINGS
from shardwright.schema.model import Migrated, Migration, Pending, Step
from shardwright.schema.plan import Progress, find_pending, make_plan
from shardwright.schema.record import count_steps, overtaken, read_steps
from shardwright.schema.rehearsal import abandoned_rehearsals, drop_abandoned_rehearsals, rehearse
from shardwright.schema.shard import ShardSession, waiting_for_moves

T = TypeVar("T")


def pending(conninfos: Mapping[str, str], migrations: Iterable[Migration]) -> Pending:
    """What is left to do. Cheap and read-only, and fine in mid-move.

    Raises SchemaError if an applied file was edited or removed, or a new one sorts before an applied one.
    What is wrong inside a new file is left for `migrate` to find.
    """
    with _open(conninfos, {"statement_timeout": "10s"}) as cluster:
        found = find_pending(cluster.progress(), migrations)
        litter = cluster.at_home(lambda home: abandoned_rehearsals(home.conn))
    return Pending(found.buckets or bool(litter), found.shards, found.applied)


def prepare_shards(conninfos: Mapping[str, str]) -> None:
    """Gives every shard the enums and extensions that the cluster has, from the ledgers' own record.

    It needs no files, touches no bucket, and is not held up by links between other shards.
    """
    with _open(conninfos, SETTINGS) as cluster:
        cluster.on_all(partial(ShardSession.catch_up, steps=cluster.progress().steps, buckets=False))


def migrate(conninfos: Mapping[str, str], migrations: Iterable[Migration]) -> Migrated:
    """Applies what is pending to every bucket and shard, all of which must answer and have no links.

    Safe to kill, to repeat, and to run twice at once. Each try at a failing file costs a rehearsal and locks
    tables, so space out the tries after an error that is not transient.
    """
    with _open(conninfos, SETTINGS) as cluster:
        cluster.at_home(lambda home: drop_abandoned_rehearsals(home.conn))
        before = cluster.progress()
        key = cluster.at_home(ShardSession.directory).key
        plan = make_plan(before, migrations, key)
        if before.settled and not plan.new:
            cluster.on_all(partial(ShardSession.catch_up, steps=before.steps, buckets=False))
            return Migrated()
        cluster.require_at_rest()
        with talking_to(HOME_SHARD):
            rehearsed = rehearse(conninfos[HOME_SHARD], key, plan, before.applied)

        steps = list(before.steps)
        finished: list[str] = []

        def outcome() -> Migrated:
            warnings = (warning for file in finished for warning in rehearsed.warnings.get(file, ()))
            return Migrated(tuple(finished), tuple(warnings))

        try:
            cluster.on_all(partial(ShardSession.catch_up, steps=steps, buckets=not plan.withdrawn))
            finished += [s.file for s in plan.kept if s.ends_file and s.file not in before.applied]
            for file, group in groupby(rehearsed.steps, lambda step: step.file):
                cluster.apply_file(steps, list(group))
                if steps[-1].ends_file:
                    finished.append(file)
        except SchemaError as error:
            error.done = outcome()
            raise
        return outcome()


class _Cluster:
    def __init__(self, pool: ThreadPoolExecutor) -> None:
        self.sessions: dict[str, ShardSession] = {}
        self._pool = pool

    def on(self, shard: str, work: Callable[[ShardSession], T]) -> T:
        with talking_to(shard):
            return work(self.sessions[shard])

    def at_home(self, work: Callable[[ShardSession], T]) -> T:
        return self.on(HOME_SHARD, work)

    def on_all(self, work: Callable[[ShardSession], T]) -> dict[str, T]:
        """Side by side. A failure on one shard stops none of the others."""
        futures = {shard: self._pool.submit(self.on, shard, work) for shard in sorted(self.sessions)}
        if failures := [error for future in futures.values() if (error := future.exception())]:
            raise min(failures, key=lambda error: isinstance(error, SchemaError) and error.transient)
        return {shard: future.result() for shard, future in futures.items()}

    def progress(self) -> Progress:
        # Buckets first: a step that they have taken is then sure to be among those read.
        owners = map_of(self.on_all(ShardSession.directory).values()).owners
        recorded = self.on_all(lambda shard: count_steps(shard.conn))
        steps = self.on(max(recorded, key=recorded.__getitem__), lambda shard: read_steps(shard.conn))
        return Progress(steps, recorded, {id_: (row.shard, row.schema_steps) for id_, row in owners.items()})

    def require_at_rest(self, taken: int = 0) -> None:
        """Every bucket is in sight, has no second copy, and has got as far as step `taken`."""
        linked = self.on_all(lambda shard: scalar(shard.conn, "SELECT true FROM shardwright.links LIMIT 1"))
        if busy := next((shard for shard, has_link in linked.items() if has_link), None):
            raise waiting_for_moves(busy)
        shard_map = map_of(self.on_all(ShardSession.directory).values())
        if not shard_map.complete or shard_map.handovers:
            raise SchemaError("Migrations wait until every bucket is served.", transient=True)
        if any(row.schema_steps < taken for row in shard_map.owners.values()):
            raise overtaken()

    def apply_file(self, steps: list[Step], new: Sequence[Step]) -> None:
        """Takes one file's new steps, adding each to `steps`. None is recorded before a trial on real rows."""
        tried = False
        for index, step in enumerate(new):
            trial = list(new[index:])
            while trial and trial[-1].scope == "public":
                trial.pop()
            if trial and not tried:
                tried = all(self.on_all(partial(ShardSession.try_out, steps=trial)).values())
            self.at_home(partial(ShardSession.record, step=step))
            steps.append(step)
            self.on_all(partial(ShardSession.catch_up, steps=steps, buckets=True))
            self.require_at_rest(step.number if step.scope == "bucket" else 0)


@contextmanager
def _open(conninfos: Mapping[str, str], settings: dict[str, str]) -> Iterator[_Cluster]:
    if HOME_SHARD not in conninfos:
        raise SchemaError(f"The schema cannot be read until {HOME_SHARD} answers.", transient=True)
    with ThreadPoolExecutor(min(len(conninfos), 32)) as pool:
        cluster = _Cluster(pool)

        def join(shard: str) -> None:
            with talking_to(shard):
                conn = connect(conninfos[shard], "shardwright schema", settings)
            cluster.sessions[shard] = ShardSession(shard, conn)

        try:
            joining = [pool.submit(join, shard) for shard in conninfos]
            for error in [future.exception() for future in joining]:
                if error:
                    raise error
            yield cluster
        finally:
            for session in cluster.sessions.values():
                session.conn.close()
