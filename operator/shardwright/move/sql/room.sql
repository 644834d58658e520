-- The volume's size, what is on it or promised to other copies, and how much more WAL a copy can add.
SELECT s.capacity_bytes,
    (SELECT sum(pg_database_size(oid)) FROM pg_database)::bigint + wal.bytes + (
        SELECT coalesce(sum(expected_bytes), 0) FROM shardwright.links WHERE state = 'copying' AND NOT origin
    )::bigint,
    greatest(pg_size_bytes(current_setting('max_wal_size')) - wal.bytes, 0)
FROM shardwright.shards s JOIN shardwright.identity i ON i.shard = s.name,
    (SELECT sum(size)::bigint AS bytes FROM pg_ls_waldir()) AS wal
