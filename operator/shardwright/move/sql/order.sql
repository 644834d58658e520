WITH placed AS (
    INSERT INTO shardwright.moves (id, target, buckets, epochs, max_bytes_per_second)
    SELECT %(id)s, %(target)s, %(buckets)s::integer[], %(epochs)s::bigint[], %(rate)s
    WHERE %(target)s <> (SELECT shard FROM shardwright.identity) AND cardinality(%(buckets)s::integer[]) = (
        SELECT count(*) FROM unnest(%(buckets)s::integer[], %(epochs)s::bigint[]) AS ordered (id, epoch)
        JOIN shardwright.buckets b USING (id, epoch)
        WHERE b.state = 'active' AND NOT EXISTS (
            SELECT FROM shardwright.moves m, unnest(m.buckets, m.epochs) AS taken (id, epoch)
            WHERE m.state = 'open' AND (taken.id, taken.epoch) = (b.id, b.epoch)
        )
    )
    RETURNING id
)
SELECT shardwright.require(count(*) = 1, 'the buckets are here, in no other move, and bound for another shard')
FROM placed
