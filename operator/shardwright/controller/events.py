"""Posting Events. Each is named after its occasion, so posting it again does nothing."""

import hashlib
import logging
from datetime import UTC, datetime

import psycopg

from shardwright.controller import kube, metrics
from shardwright.controller.context import ClusterKey, Pass
from shardwright.controller.databases import Databases
from shardwright.controller.kube import MANAGER, ApiError
from shardwright.controller.redaction import redact
from shardwright.controller.transitions import News
from shardwright.ledger import journal
from shardwright.ledger.survey import Survey

_MAX_MESSAGE = 1024


async def post(run: Pass, news: News, occasion: object, at: datetime | None = None) -> bool:
    """Returns whether the Event is new. One that Kubernetes refuses is only logged."""
    cluster = run.cluster
    digest = hashlib.sha256(repr((cluster.metadata.uid, occasion, news)).encode()).hexdigest()
    moment = (at or datetime.now(UTC)).astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    event = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": f"{cluster.name}.{digest[:16]}", "namespace": cluster.namespace},
        "involvedObject": {
            "apiVersion": cluster.api_version,
            "kind": cluster.kind,
            "namespace": cluster.namespace,
            "name": cluster.name,
            "uid": cluster.metadata.uid,
        },
        "type": "Warning" if news.warning else "Normal",
        "reason": news.reason,
        "message": redact(news.message)[:_MAX_MESSAGE],
        "source": {"component": MANAGER},
        "reportingComponent": MANAGER,
        "firstTimestamp": moment,
        "lastTimestamp": moment,
        "count": 1,
    }
    try:
        await run.kube.create(kube.EVENT, event)
    except ApiError as error:
        if error.status == 409:
            return False
        if not error.refused:
            raise
        run.log.warning("Could not post an Event: %s", error)
    run.log.log(logging.WARNING if news.warning else logging.INFO, "%s: %s", news.reason, news.message)
    return True


async def relay_journals(run: Pass, databases: Databases, survey: Survey) -> None:
    """Turns what the movers have recorded into Events and metrics."""
    key = ClusterKey(run.cluster.namespace, run.cluster.name)
    try:
        journals = {shard: await databases.on(shard, journal.unreported) for shard in survey.ledgers}
        story = [(shard, entry) for shard, entries in journals.items() for entry in entries]
        for shard, entry in sorted(story, key=lambda pair: pair[1].at):
            news = News(entry.reason, entry.message, entry.warning)
            if await post(run, news, (shard, entry.id, entry.at.timestamp()), entry.at):
                metrics.record_entry(key, entry)
        for shard, entries in journals.items():
            if entries:
                await databases.on(shard, journal.mark_reported, entries)
    except psycopg.Error as error:
        run.findings.wait("ShardUnreachable", f"Cannot read the journals: {error}")
