-- A link costs each of its shards one slot, one WAL sender and one worker. Standbys keep some in reserve.
SELECT now() AS read_at,
    (SELECT layout FROM shardwright.founding) AS first_layout,
    EXISTS (SELECT FROM shardwright.founding WHERE completed_at IS NOT NULL) AS founding_complete,
    least(
        current_setting('max_replication_slots')::integer - 4,
        current_setting('max_wal_senders')::integer - 4,
        current_setting('max_logical_replication_workers')::integer,
        current_setting('max_worker_processes')::integer - 2,
        current_setting('max_active_replication_origins', true)::integer
    ) AS max_links,
    ARRAY(
        SELECT slot_name::text FROM pg_replication_slots
        WHERE database = current_database() AND slot_name ~ '^shardwright_[0-9a-f]{12}_(out|back)$'
            AND split_part(slot_name, '_', 2) NOT IN (SELECT id FROM shardwright.links)
    ) AS stray_slots
