"""The benchmarks' servers and rows."""

from concurrent.futures import ThreadPoolExecutor

from shardwright.placement import first_layout, shard_names
from tests.support.schemas import apply

SERVER = {"fsync": "on", "shared_buffers": "1GB", "max_wal_size": "8GB", "checkpoint_timeout": "30min"}
ROWS_PER_MEGABYTE = 4900

_TABLE = """CREATE TABLE t{0} (
    id bigserial PRIMARY KEY, tenant_id bigint NOT NULL, created_at timestamptz NOT NULL DEFAULT now(),
    reference uuid NOT NULL DEFAULT gen_random_uuid(), amount numeric(12, 2) NOT NULL DEFAULT 0, note text
);
CREATE INDEX t{0}_by_time ON t{0} (tenant_id, created_at);
CREATE INDEX t{0}_by_reference ON t{0} (reference);
"""
_FILL = """INSERT INTO t{} (tenant_id, created_at, reference, amount, note)
    SELECT (%(keys)s::bigint[])[1 + n %% cardinality(%(keys)s::bigint[])], now() - n * interval '1s',
        md5(n::text)::uuid, n %% 100000 / 100.0, repeat(md5(n::text), 4)
    FROM generate_series(1, %(rows)s) n"""
_INDEXES = """SELECT indexrelid::regclass::text, pg_get_indexdef(indexrelid) FROM pg_index
    WHERE indrelid = %s::regclass AND NOT indisprimary"""


def shop(make_fleet, tables, shards=2, buckets=1, owners=1, **options):
    """Each table has a sequence and three indexes."""
    fleet = make_fleet(shards, buckets=0, settings=SERVER, **options)
    fleet.found(first_layout(buckets, shard_names(owners)))
    apply(fleet, "".join(map(_TABLE.format, range(tables))))
    return fleet


def keys_by_bucket(fleet, keys):
    shard_map, found = fleet.survey().map, {}
    for key in range(1, keys + 1):
        found.setdefault(shard_map.bucket_of(key), []).append(key)
    return found


def fill(fleet, tables, megabytes, keys=1000):
    """Gives every key the same number of rows, and leaves the servers at rest."""
    layout, rows_per_key = fleet.layout, megabytes * ROWS_PER_MEGABYTE / tables / keys

    def fill_one(task):
        table, bucket, its_keys = task
        with fleet.connect(layout[bucket], "postgres") as conn:
            conn.execute(f"SET search_path = bucket_{bucket:04d}; SET synchronous_commit = off")
            indexes = conn.execute(_INDEXES, [f"t{table}"]).fetchall()
            for name, _ in indexes:  # building them afterwards only makes the set-up quicker
                conn.execute(f"DROP INDEX {name}")
            conn.execute(_FILL.format(table), {"keys": its_keys, "rows": round(rows_per_key * len(its_keys))})
            for _, definition in indexes:
                conn.execute(definition)

    by_bucket = keys_by_bucket(fleet, keys).items()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(fill_one, [(table, *bucket) for bucket in by_bucket for table in range(tables)]))
    rest(fleet, "VACUUM (FREEZE, ANALYZE)")


def rest(fleet, *first):
    for name in fleet.primaries:
        with fleet.connect(name, "postgres") as conn:
            for statement in (*first, "CHECKPOINT"):
                conn.execute(statement)
