-- The volume's size; the data on it once the copies under way are done; its WAL; and what more a copy can add.
SELECT s.capacity_bytes,
    greatest(
        (SELECT sum(pg_database_size(oid)) FROM pg_database),
        (SELECT max(projected_bytes) FROM shardwright.links WHERE state = 'copying')
    )::bigint,
    wal.bytes,
    greatest(pg_size_bytes(current_setting('max_wal_size')) - wal.bytes, 0)
FROM shardwright.shards s JOIN shardwright.identity i ON i.shard = s.name,
    (SELECT sum(size)::bigint AS bytes FROM pg_ls_waldir()) AS wal
