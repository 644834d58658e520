"""Reading every shard, and judging whether what they hold is the cluster that is expected."""

from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from uuid import UUID

import psycopg

from shardwright.keys import KeySpec, ShardMap
from shardwright.ledger.connection import connect
from shardwright.ledger.directory import map_of
from shardwright.ledger.errors import LedgerError
from shardwright.ledger.founding import has_unopened_buckets, is_founded
from shardwright.ledger.install import has_database
from shardwright.ledger.state import Ledger, Move, read_ledger


@dataclass(frozen=True)
class Survey:
    ledgers: Mapping[str, Ledger] = field(default_factory=dict)
    blank: Collection[str] = ()
    """Shards that answer, but have no ledger."""
    unreachable: Mapping[str, str] = field(default_factory=dict)
    """The error from each shard that did not answer."""

    @property
    def map(self) -> ShardMap | None:
        return map_of(self.ledgers.values()) if self.ledgers else None

    @property
    def open_moves(self) -> list[Move]:
        return [m for ledger in self.ledgers.values() for m in ledger.moves.values() if m.state == "open"]

    @property
    def unread(self) -> set[str]:
        """Shards that may own buckets, but were not heard from."""
        listed = {name for ledger in self.ledgers.values() for name in ledger.shards}
        return (listed - self.ledgers.keys() - set(self.blank)) | self.unreachable.keys()


@dataclass(frozen=True)
class Fault:
    """Something that no waiting will cure."""

    reason: str
    message: str


def take_survey(conninfos: Mapping[str, str]) -> Survey:
    """Reads the shards side by side. Since they are not read at one instant, a bucket that flips meanwhile
    can seem to have no owner or two, so such a picture is read again until it holds still."""
    survey = _read_all(conninfos)
    for _ in range(10):
        shard_map = survey.map
        if shard_map is None or survey.unreachable or (shard_map.complete and not shard_map.contested):
            break
        earlier, survey = survey, _read_all(conninfos)
        if _rows(earlier) == _rows(survey):
            break
    return survey


def _rows(survey: Survey) -> dict[str, object]:
    return {name: ledger.buckets for name, ledger in survey.ledgers.items()}


def _read_all(conninfos: Mapping[str, str]) -> Survey:
    with ThreadPoolExecutor(16) as pool:
        readings = dict(zip(conninfos, pool.map(_read, conninfos.values()), strict=True))
    return Survey(
        ledgers={name: reading for name, reading in readings.items() if isinstance(reading, Ledger)},
        blank=[name for name, reading in readings.items() if reading is None],
        unreachable={name: reading for name, reading in readings.items() if isinstance(reading, str)},
    )


def _read(conninfo: str) -> Ledger | str | None:
    try:
        with connect(conninfo, settings={"statement_timeout": "10s"}) as conn:
            return read_ledger(conn)
    except (psycopg.Error, LedgerError) as error:
        problem = " ".join(str(error).split())
        if isinstance(error, psycopg.errors.ConnectionTimeout):
            return problem
    try:
        with connect(conninfo, dbname="postgres") as server:
            return problem if has_database(server) else None
    except psycopg.Error:
        return problem


def find_fault(
    survey: Survey, cluster_id: UUID, key: KeySpec, buckets: int, *, founded: bool
) -> Fault | None:
    """Why nothing may be installed, planned or moved. `founded` is what is remembered outside the shards."""
    for name, ledger in survey.ledgers.items():
        if (ledger.cluster_id, ledger.shard) != (cluster_id, name):
            return Fault(
                "ForeignShard",
                f"{name} holds the data of {ledger.shard} in cluster {ledger.cluster_id}, but this cluster is "
                f"{cluster_id}. Give {name} its own volumes back. Nothing on it has been changed.",
            )
        if ledger.key != key:
            return Fault(
                "KeyMismatch",
                f"The data on {name} is sharded by {ledger.key.column} ({ledger.key.type}). "
                "Delete this resource, which keeps the data, and apply it again with that key.",
            )
    if not (founded or is_founded(survey.ledgers.values())):
        return None
    shard_map = survey.map
    if shard_map and shard_map.complete and len(shard_map.rules) != buckets:
        return Fault(
            "BucketCountMismatch",
            f"The data is in {len(shard_map.rules)} buckets. Delete this resource, which keeps the data, "
            f"and apply it again with logicalShards: {len(shard_map.rules)}.",
        )
    if shard_map and shard_map.contested:
        bucket, shards = next(iter(shard_map.contested.items()))
        return Fault(
            "TwoOwners",
            f"{' and '.join(shards)} both claim bucket {bucket}, so one of them runs on an old copy of its "
            "volume. Stop that shard and give it its current volume back.",
        )
    opening = any(map(has_unopened_buckets, survey.ledgers.values()))
    if survey.unread or (shard_map and shard_map.complete) or (opening and not survey.blank):
        return None
    where = f"{', '.join(sorted(survey.blank))} came up empty" if survey.blank else "Every shard answers"
    return Fault(
        "DataMissing",
        f"{where}, and some buckets are on no shard. Restore the lost volumes. "
        "No empty buckets are made in their place, and the other buckets keep serving.",
    )
