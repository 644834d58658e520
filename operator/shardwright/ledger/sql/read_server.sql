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
    ) AS stray_slots,
    ARRAY(
        SELECT a.pid FROM pg_stat_activity a
        WHERE a.datname = current_database() AND a.application_name LIKE 'shardwright-move %' AND (
            a.state_change < now() - interval '5s' AND a.pid IN (
                SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND classid = shardwright.gate()::oid
                    AND objsubid = 2 AND mode = 'ExclusiveLock' AND granted
            )
            -- A live mover uses one of its sessions several times a second.
            OR a.backend_start < now() - interval '30s' AND NOT EXISTS (
                SELECT FROM pg_stat_activity sibling
                WHERE sibling.application_name = a.application_name AND sibling.state_change > now() - interval '30s'
            )
        )
    ) AS stuck_sessions
