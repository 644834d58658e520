SELECT l.id, l.move, i.shard, l.peer, l.origin, l.state,
    ARRAY(SELECT b.id FROM shardwright.buckets b WHERE b.link = l.id ORDER BY b.id) AS buckets,
    l.timeline <> shardwright.timeline() AS failed_over,
    l.flipped_at,
    slot.wal_status AS slot_status,
    coalesce(slot.active, false) AS slot_active,
    coalesce(pg_current_wal_lsn() - slot.restart_lsn, 0)::bigint AS retained_bytes,
    coalesce(greatest(pg_current_wal_flush_lsn() - slot.confirmed_flush_lsn, 0), 0)::bigint AS lag_bytes,
    nullif(pg_size_bytes(current_setting('max_slot_wal_keep_size')), -1) AS retention_limit
FROM shardwright.identity i, shardwright.links l
LEFT JOIN pg_replication_slots slot ON slot.slot_name = shardwright.stream_name(l.id, l.origin)
ORDER BY l.id
