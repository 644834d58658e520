"""From what the ledgers record and the files that are given, to the steps that remain. No I/O.

A step is recorded only when every bucket and shard has all the steps before it. So only the last one can be
open, which is to say that some bucket lacks it, and only an open step can be corrected.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from shardwright.keys import KeySpec
from shardwright.schema.errors import SchemaError, refusal
from shardwright.schema.model import Migration, Pending, Scope, Statement, Step
from shardwright.schema.script import read_script
from shardwright.schema.sorting import UnsupportedError, check_key_kept
from shardwright.schema.tokens import same_statement


def in_force(steps: Sequence[Step]) -> list[Step]:
    """Without those that were corrected."""
    corrected = {number for step in steps for number in step.repairs}
    return [step for step in steps if step.number not in corrected]


@dataclass(frozen=True)
class Progress:
    steps: Sequence[Step]
    recorded: Mapping[str, int]
    """How many of the steps each shard has recorded."""
    buckets: Mapping[int, tuple[str, int]]
    """Each bucket's owner, and the last step that it took."""

    def is_done(self, step: Step) -> bool:
        if step.scope == "bucket":
            return all(taken >= step.number for _, taken in self.buckets.values())
        return all(self.recorded[shard] >= step.number for shard, _ in self.buckets.values())

    @property
    def settled(self) -> bool:
        return all(map(self.is_done, self.steps))

    @property
    def applied(self) -> list[str]:
        return [step.file for step in in_force(self.steps) if step.ends_file and self.is_done(step)]


@dataclass(frozen=True)
class Plan:
    kept: Sequence[Step]
    """The recorded steps that stand."""
    withdrawn: Sequence[Step]
    """The versions of an open step whose file now says otherwise. The first new step corrects them."""
    new: Sequence[Step]


def find_pending(progress: Progress, migrations: Iterable[Migration]) -> Pending:
    """Reads no file that has not begun, so a broken new one hides nothing."""
    files = _in_order(migrations)
    kept, _ = _match(progress, files)
    finished = {step.file for step in kept if step.ends_file}
    return Pending(
        buckets=not progress.settled or finished != files.keys(),
        shards=tuple(shard for shard, count in progress.recorded.items() if count < len(progress.steps)),
        applied=progress.applied[-1] if progress.applied else None,
    )


def make_plan(progress: Progress, migrations: Iterable[Migration], key: KeySpec) -> Plan:
    files = _in_order(migrations)
    kept, withdrawn = _match(progress, files)
    finished = {step.file for step in kept if step.ends_file}
    runs: list[tuple[str, Scope, tuple[Statement, ...], bool]] = []
    for name, migration in files.items():
        if name not in finished:
            rest = _runs(migration, sum(len(step.statements) for step in kept if step.file == name), key)
            runs += [(name, *run, index == len(rest)) for index, run in enumerate(rest, 1)]
    if withdrawn and (not runs or runs[0][:2] != (withdrawn[-1].file, "bucket")):
        runs.insert(0, (withdrawn[-1].file, "bucket", (), False))
    return Plan(kept, withdrawn, [Step(n, *run) for n, run in enumerate(runs, len(progress.steps) + 1)])


def _runs(migration: Migration, skip: int, key: KeySpec) -> list[tuple[Scope, tuple[Statement, ...]]]:
    script = read_script(migration)[skip:]
    for _, statement in script:
        try:
            check_key_kept(statement.sql, key.column)
        except UnsupportedError as error:
            raise refusal(migration.name, statement.line, str(error)) from None
    if not script:
        return [("public", ())]
    return [(scope, tuple(each for _, each in run)) for scope, run in groupby(script, lambda pair: pair[0])]


def _in_order(migrations: Iterable[Migration]) -> dict[str, Migration]:
    ordered = sorted(migrations, key=lambda migration: migration.name)
    for one, other in pairwise(ordered):
        if one.name == other.name:
            raise SchemaError(f"Two migrations are named {one.name}. Rename or remove the newer one.")
    return {migration.name: migration for migration in ordered}


def _match(progress: Progress, files: Mapping[str, Migration]) -> tuple[list[Step], list[Step]]:
    """The recorded steps that stand, and those that are withdrawn."""
    steps = in_force(progress.steps)
    try:
        _require_unchanged(steps, files)
    except SchemaError:
        last = steps[-1]
        if last.scope != "bucket" or progress.is_done(last):
            raise
        _require_unchanged(steps[:-1], files)
        return steps[:-1], [step for step in progress.steps if step.number in (*last.repairs, last.number)]
    return steps, []


def _require_unchanged(steps: Sequence[Step], files: Mapping[str, Migration]) -> None:
    begun: dict[str, list[Step]] = {}
    for step in steps:
        if step.statements or step.ends_file:
            begun.setdefault(step.file, []).append(step)
    for name, own in begun.items():
        if name not in files:
            extent = "applied" if own[-1].ends_file else "partly applied"
            raise SchemaError(
                f"{name} has been {extent}, but is no longer among the migrations. "
                "Put it back under that name, and undo it in a new file if need be."
            )
        _require_same_text(files[name], [s for step in own for s in step.statements], own[-1].ends_file)
    latest = max(begun, default="")
    if early := next((name for name in files if name < latest and name not in begun), None):
        raise SchemaError(
            f"{early} is new, but sorts before {latest}, which has been applied. "
            f"Rename it so that it sorts after {latest}."
        )


def _require_same_text(migration: Migration, applied: Sequence[Statement], whole: bool) -> None:
    advice = "Put the file back as it was, and make the change in a new file."
    try:
        written = [statement for _, statement in read_script(migration)]
    except SchemaError as error:
        if not whole:
            raise
        raise SchemaError(f"{migration.name} was edited after it was applied. {advice} ({error})") from None
    if not whole:
        advice = f"Put its first {len(applied)} statements back as they were. Those after them may change."
    for index, statement in enumerate(applied):
        now = written[index] if index < len(written) else None
        if now is None or not same_statement(statement.sql, now.sql):
            was = " ".join(statement.sql.split())
            reason = f'This was edited after it was applied as "{was[:200]}{"..." * (len(was) > 200)}".'
            raise refusal(migration.name, now.line if now else None, f"{reason} {advice}")
    if whole and len(written) > len(applied):
        reason = "The file was edited after it was applied: this statement is new."
        raise refusal(migration.name, written[len(applied)].line, f"{reason} {advice}")
