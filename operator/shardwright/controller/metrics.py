"""What /metrics serves."""

from prometheus_client import Counter, Gauge, Histogram

from shardwright.controller.context import ClusterKey
from shardwright.ledger.journal import Entry
from shardwright.ledger.survey import Survey
from shardwright.spec.status import ClusterStatus

_CLUSTER = ("namespace", "cluster")
_SHARD = (*_CLUSTER, "shard")

LEADER = Gauge("shardwright_leader", "1 on the replica that holds the Lease")
PASS_SECONDS = Histogram("shardwright_reconcile_seconds", "Duration of a pass over a cluster", _CLUSTER)
PASS_ERRORS = Counter("shardwright_reconcile_errors_total", "Passes that ended in an error", _CLUSTER)
_MOVED = Counter("shardwright_buckets_moved_total", "Buckets that have changed shard", _CLUSTER)
_MOVED_BYTES = Counter("shardwright_moved_bytes_total", "Size of the buckets that have moved", _CLUSTER)
_WARNINGS = Counter("shardwright_move_warnings_total", "Warnings from moves", (*_CLUSTER, "reason"))
_PAUSE = Histogram(
    "shardwright_flip_pause_seconds",
    "How long a bucket was shut for its flip",
    _CLUSTER,
    buckets=(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5),
)
_CONDITION = Gauge("shardwright_cluster_condition", "1 if the condition is True", (*_CLUSTER, "condition"))
_TO_MOVE = Gauge("shardwright_buckets_to_move", "Buckets that have yet to move", _CLUSTER)
_OPEN_MOVES = Gauge("shardwright_open_moves", "Moves that are under way", _CLUSTER)
_BUCKETS = Gauge("shardwright_shard_buckets", "Buckets that a shard owns", _SHARD)
_READY = Gauge("shardwright_shard_ready_instances", "Pods of a shard that are ready", _SHARD)
_PRIMARY = Gauge("shardwright_shard_has_primary", "1 if a shard has a primary", _SHARD)
_SYNCHRONOUS = Gauge("shardwright_shard_synchronous", "1 if a standby could take over", _SHARD)
_RETAINED = Gauge("shardwright_shard_retained_wal_bytes", "WAL that a shard keeps for moves", _SHARD)
_LAG = Gauge("shardwright_shard_stream_lag_bytes", "Lag of the slowest stream that leaves a shard", _SHARD)

_GAUGES = (_CONDITION, _TO_MOVE, _OPEN_MOVES, _BUCKETS, _READY, _PRIMARY, _SYNCHRONOUS, _RETAINED, _LAG)


def record_status(key: ClusterKey, status: ClusterStatus, survey: Survey | None) -> None:
    _remove(key, *_GAUGES)
    for counter in (PASS_ERRORS, _MOVED, _MOVED_BYTES, _PAUSE):
        counter.labels(*key)  # A series that starts at zero shows its first increase.
    for condition in status.conditions:
        _CONDITION.labels(*key, condition.type).set(condition.status == "True")
    _TO_MOVE.labels(*key).set(status.plan.buckets if status.plan else 0)
    for shard in status.shards:
        _BUCKETS.labels(*key, shard.name).set(shard.buckets)
        _READY.labels(*key, shard.name).set(shard.ready_instances)
        _PRIMARY.labels(*key, shard.name).set(shard.primary is not None)
        _SYNCHRONOUS.labels(*key, shard.name).set(shard.synchronous)
    for name, ledger in (survey.ledgers if survey else {}).items():
        links = ledger.links.values()
        _OPEN_MOVES.labels(*key).inc(sum(move.state == "open" for move in ledger.moves.values()))
        _RETAINED.labels(*key, name).set(max((end.retained_bytes for end in links), default=0))
        _LAG.labels(*key, name).set(max((end.lag_bytes for end in links), default=0))


def record_entry(key: ClusterKey, entry: Entry) -> None:
    if entry.warning:
        _WARNINGS.labels(*key, entry.reason).inc()
    if entry.reason == "BucketMoved":
        _MOVED.labels(*key).inc()
        _MOVED_BYTES.labels(*key).inc(entry.details.get("bytes") or 0)
        if (pause := entry.details.get("pause_ms")) is not None:
            _PAUSE.labels(*key).observe(pause / 1000)


def forget(key: ClusterKey) -> None:
    _remove(key, *_GAUGES, PASS_SECONDS, PASS_ERRORS, _MOVED, _MOVED_BYTES, _WARNINGS, _PAUSE)


def _remove(key: ClusterKey, *metrics: Gauge | Counter | Histogram) -> None:
    for metric in metrics:
        metric.remove_by_labels(dict(zip(_CLUSTER, key, strict=True)))
