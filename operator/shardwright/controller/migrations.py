"""Reading the migrations from their ConfigMaps, and applying them in the background when it is safe."""

import asyncio
import time
from base64 import b64decode
from collections.abc import Mapping

from shardwright import schema
from shardwright.controller import events, kube, membership
from shardwright.controller.context import MigrationFailure, Pass
from shardwright.controller.databases import Databases
from shardwright.controller.findings import Note
from shardwright.controller.status import clock, open_moves
from shardwright.controller.transitions import News
from shardwright.ledger.survey import Survey
from shardwright.schema import Migrated, Migration, SchemaError
from shardwright.schema.script import read_script
from shardwright.workloads import Manifest

Files = tuple[Migration, ...]

_TASK = "migrate"
# A failure may be the data's doing, which no watch shows; but each try locks tables.
_RETRY_SECONDS = 30
_PASSING_RETRY_SECONDS = 2


def collect(config_maps: Mapping[str, Manifest | None]) -> Files | Note:
    """The *.sql files of the ConfigMaps, in name order; or what is wrong with them."""
    files: dict[str, tuple[str, str]] = {}
    for source, config_map in config_maps.items():
        if config_map is None:
            message = f"ConfigMap {source} does not exist: create it, or correct spec.schema.migrations."
            return Note("MigrationsMissing", message)
        # The schema's reader names the line of a byte that is not UTF-8.
        binary = config_map.get("binaryData", {}).items()
        texts = {name: b64decode(data).decode(errors="surrogateescape") for name, data in binary}
        texts |= config_map.get("data", {})
        scripts = [name for name in texts if name.lower().endswith(".sql")]
        if texts and not scripts:
            message = f"No key of ConfigMap {source} ends in .sql: rename those that are migrations."
            return Note("MigrationsMissing", message)
        for name in scripts:
            if name in files:
                message = f"ConfigMaps {files[name][0]} and {source} both have {name}: rename or remove one."
                return Note("DuplicateMigration", message)
            files[name] = source, texts[name]
    return tuple(Migration(name, text) for name, (_, text) in sorted(files.items()))


def seems_to_lack_schema(run: Pass, survey: Survey) -> bool:
    """As far as the ledgers tell, without the files."""
    rows = (row for ledger in survey.ledgers.values() for row in ledger.buckets.values())
    return bool(run.cluster.spec.schema_.migrations) and not any(row.schema_steps for row in rows)


async def advance(run: Pass, databases: Databases, survey: Survey) -> bool:
    """Returns whether every shard has the whole schema, so that buckets may be copied."""
    findings, memory = run.findings, run.memory
    sources = list(dict.fromkeys(source.config_map for source in run.cluster.spec.schema_.migrations))
    found = await asyncio.gather(
        *(run.kube.cached_get(kube.CONFIG_MAP, run.cluster.namespace, s) for s in sources)
    )
    files = collect(dict(zip(sources, found, strict=True)))

    if (task := memory.tasks.get(_TASK)) and not task.done():
        findings.awaits_first_schema = memory.applying_first_schema
        _report_failure(run, files)
        findings.wait("Migrating", "Applying the migrations")
        return False
    if task:
        for warning in memory.tasks.pop(_TASK).result().warnings:
            await events.post(run, News("MigrationWarning", warning, warning=True), occasion=None)
    if isinstance(files, Note):
        findings.problems.append(files)
        return False
    if survey.unread or not membership.is_whole(survey):
        _report_failure(run, files)
        return False
    try:
        return await _catch_up(run, databases.conninfos(survey.ledgers), survey, files)
    except SchemaError as error:
        _report(run, error)
        return False


async def _catch_up(run: Pass, conninfos: Mapping[str, str], survey: Survey, files: Files) -> bool:
    findings, memory = run.findings, run.memory
    pending = await run.in_thread(schema.pending, conninfos, files)
    findings.last_migration = pending.applied
    findings.awaits_first_schema = pending.buckets and pending.applied is None
    if not pending.buckets:
        memory.failed_migration = None
        if pending.shards:
            await run.in_thread(schema.prepare_shards, conninfos)
        return True

    # Said now, and not only when the way back has closed.
    await run.in_thread(lambda: [read_script(file) for file in files])
    _report_failure(run, files)
    failure = memory.failed_migration
    if obstacle := _obstacle(run, survey):
        findings.wait("MigrationWaiting", obstacle)
    elif failure is None or failure.files != files or failure.retry_at < time.monotonic():
        memory.applying_first_schema = findings.awaits_first_schema
        memory.start(_TASK, _migrate(run, conninfos, files))
        findings.wait("Migrating", "Applying the migrations")
    return False


def _obstacle(run: Pass, survey: Survey) -> str | None:
    links = [end for ledger in survey.ledgers.values() for end in ledger.links.values()]
    shorten = "Shortening spec.resharding.rollbackWindow ends"
    if open_moves(survey):
        return (
            f"The migrations wait for the moves under way, and then for their way back. {shorten} that part. "
            "Setting spec.resharding.paused stops the moves, and lets the migrations go first."
        )
    if flipped_at := max((end.flipped_at for end in links if end.flipped_at), default=None):
        until = clock(flipped_at + run.cluster.spec.resharding.rollback_duration)
        return f"The migrations wait for the way back, which is open until {until}. {shorten} the wait."
    return "The migrations wait until the last move has been cleaned up" if links else None


async def _migrate(run: Pass, conninfos: Mapping[str, str], files: Files) -> Migrated:
    run.log.info("Applying the migrations")
    try:
        done = await run.memory.in_thread(schema.migrate, conninfos, files)
    except SchemaError as error:
        run.log.warning("The migrations failed: %s", error)
        delay = _PASSING_RETRY_SECONDS if error.transient else _RETRY_SECONDS
        run.memory.failed_migration = MigrationFailure(files, error, time.monotonic() + delay)
        return error.done
    run.memory.failed_migration = None
    return done


def _report_failure(run: Pass, files: Files | Note) -> None:
    """A failure stands, even while it is being tried again, until the files change or a try succeeds."""
    if (failure := run.memory.failed_migration) and failure.files == files:
        _report(run, failure.error)


def _report(run: Pass, error: SchemaError) -> None:
    if error.transient:
        run.findings.wait("Migrating", str(error))
    else:
        run.findings.stall("MigrationFailed", str(error))
