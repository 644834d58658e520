-- The most WAL that a working slot holds, and the server's limit on that.
SELECT coalesce(max(pg_current_wal_lsn() - restart_lsn), 0)::bigint,
    nullif(pg_size_bytes(current_setting('max_slot_wal_keep_size')), -1)
FROM pg_replication_slots WHERE active
