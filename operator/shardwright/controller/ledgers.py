"""Reading the ledgers, and carrying out what `membership` decides about them."""

from collections.abc import Collection
from dataclasses import replace

import psycopg

from shardwright.controller import credentials as secrets
from shardwright.controller import kube, membership, servers
from shardwright.controller.context import Pass
from shardwright.controller.credentials import Credentials
from shardwright.controller.databases import Databases
from shardwright.controller.findings import count, listing
from shardwright.keys import KeySpec
from shardwright.ledger.errors import LedgerError
from shardwright.ledger.founding import found, is_founded
from shardwright.ledger.install import install, set_shards
from shardwright.ledger.survey import Fault, Survey, find_fault, take_survey
from shardwright.placement import first_layout

# A primary that Patroni calls healthy is reached well within this, unless something is wrong.
_UNREACHABLE_SECONDS = 60
# A pod that has just made its database still calls itself empty until Patroni's next round.
_EMPTY_SECONDS = 20


async def read(run: Pass, credentials: Credentials, databases: Databases) -> Survey:
    findings = run.findings
    # A Service with no pod behind it can swallow a connection until the timeout.
    answering = [name for name, state in findings.shards.items() if state.primary]
    survey = await run.in_thread(take_survey, databases.conninfos(answering))
    empty = [name for name, state in findings.shards.items() if state.volumes_lost]
    lost = [name for name in empty if run.memory.seconds_of(("empty", name)) > _EMPTY_SECONDS]
    findings.survey = membership.with_silent(survey, findings.shards, lost)
    findings.founded = credentials.founded or is_founded(survey.ledgers.values())
    for name, error in survey.unreachable.items():
        lasting = run.memory.seconds_of(("unreachable", name)) > _UNREACHABLE_SECONDS
        note = findings.stall if lasting else findings.wait
        note("ShardUnreachable", f"Cannot read the ledger of {name}: {error}")
    return findings.survey


def fault_in(run: Pass, credentials: Credentials, survey: Survey) -> Fault | None:
    buckets = run.cluster.spec.logical_shards
    return find_fault(survey, credentials.cluster_id, _key(run), buckets, founded=credentials.founded)


async def build(run: Pass, credentials: Credentials, databases: Databases, survey: Survey) -> Survey:
    """Installs ledgers, lists the shards in them and makes the first buckets, as far as each is due."""
    try:
        if await _install(run, credentials, databases, survey):
            survey = await read(run, credentials, databases)
        survey = await publish(run, databases, survey)
        if await _found(run, databases, survey):
            survey = await read(run, credentials, databases)
    except (psycopg.Error, LedgerError) as error:
        run.log.warning("Could not set the shards up: %s", error)
        run.findings.wait("Starting", f"Setting the shards up: {error}")
    if not credentials.founded and is_founded(survey.ledgers.values()):
        await secrets.mark_founded(run, credentials)
    return survey


async def publish(run: Pass, databases: Databases, survey: Survey, leaving: Collection[str] = ()) -> Survey:
    """Gives every ledger the same list of shards. One that leaves gets none, which could only go stale."""
    claims = await run.kube.cached_list(kube.CLAIM, run.cluster.namespace)
    shards = membership.directory(run.cluster, survey, leaving, claims.values())
    ledgers = {
        name: replace(ledger, shards={} if name in leaving else shards)
        for name, ledger in survey.ledgers.items()
    }
    for name, ledger in ledgers.items():
        if ledger.shards != survey.ledgers[name].shards:
            await databases.on(name, set_shards, ledger.shards.values())
    run.findings.survey = replace(survey, ledgers=ledgers)
    return run.findings.survey


async def _install(run: Pass, credentials: Credentials, databases: Databases, survey: Survey) -> bool:
    installed = False
    for name in membership.to_install(survey, membership.wanted(run.cluster), founded=run.findings.founded):
        if run.findings.shards[name].volumes_lost:
            await servers.forget_history(run, name)
            continue
        conninfo = databases.conninfo(name)
        await run.in_thread(install, conninfo, credentials.cluster_id, name, _key(run), credentials.passwords)
        run.log.info("Installed the ledger on %s", name)
        installed = True
    return installed


async def _found(run: Pass, databases: Databases, survey: Survey) -> bool:
    spec, shards = run.cluster.spec, membership.wanted(run.cluster)
    if run.findings.founded:
        due = membership.must_open(survey)
    else:
        due = membership.may_found(
            survey, shards, run.findings.shards, replicated=spec.postgres.instances > 1
        )
    if due:
        await open_buckets(run, databases, survey)
        run.log.info("Opened %s on %s", count(spec.logical_shards, "bucket"), listing(shards))
    return due


async def open_buckets(run: Pass, databases: Databases, survey: Survey) -> None:
    connections = {name: await databases.connection(name) for name in survey.ledgers}
    layout = first_layout(run.cluster.spec.logical_shards, membership.wanted(run.cluster))
    await run.in_thread(found, connections, layout)


def _key(run: Pass) -> KeySpec:
    key = run.cluster.spec.key
    return KeySpec(key.column, key.type, key.strategy)
