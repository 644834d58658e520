"""A primary that steps down cleanly keeps the slots of its moves, and they would keep WAL for ever."""

import json

import psycopg

from shardwright.controller import kube
from shardwright.controller.context import Pass
from shardwright.controller.databases import Databases
from shardwright.ledger.connection import connect

# One statement, so that it does nothing on a server that has just been promoted.
_DROP_SLOTS = """SELECT slot_name, pg_drop_replication_slot(slot_name) FROM pg_replication_slots
    WHERE pg_is_in_recovery() AND slot_name ~ '^shardwright_[0-9a-f]{12}_(out|back)$'"""


async def drop_old_slots(run: Pass, databases: Databases) -> None:
    """Visits each standby once per timeline, since stepping down always starts a new one."""
    visited = set()
    for shard, state in run.findings.shards.items():
        for standby in state.standbys:
            if not standby.serving or standby.role != "replica":
                continue
            pod = run.objects[kube.POD][standby.name]
            visit = (
                pod["metadata"]["uid"],
                json.loads(pod["metadata"]["annotations"]["status"]).get("timeline"),
            )
            try:
                if visit not in run.memory.visited_standbys:
                    for slot in await run.in_thread(_drop, databases.conninfo(shard), pod["status"]["podIP"]):
                        run.log.info("Dropped slot %s on standby %s", slot, standby.name)
                visited.add(visit)
            except psycopg.Error as error:
                run.log.warning("Could not look for old slots on %s: %s", standby.name, error)
    run.memory.visited_standbys = visited


def _drop(conninfo: str, address: str) -> list[str]:
    with connect(conninfo, hostaddr=address, target_session_attrs="standby") as conn:
        return [slot for slot, _ in conn.execute(_DROP_SLOTS)]
