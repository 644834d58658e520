-- Open moves, and the latest that have ended.
SELECT m.id, i.shard AS source, m.target, m.buckets, m.epochs, m.state, m.paused, m.max_bytes_per_second,
    m.phase, m.bytes_total, m.bytes_copied, m.lag_bytes, m.blocker, m.failed_copies, m.created_at, m.ended_at,
    ARRAY(
        SELECT b.id FROM unnest(m.buckets, m.epochs) AS ordered (id, epoch)
        JOIN shardwright.buckets b USING (id, epoch) WHERE b.state = 'active' ORDER BY b.id
    ) AS remaining
FROM shardwright.identity i, shardwright.moves m
WHERE m.state = 'open' OR m.id IN (SELECT id FROM shardwright.moves ORDER BY ended_at DESC NULLS LAST LIMIT 16)
ORDER BY m.created_at, m.id
