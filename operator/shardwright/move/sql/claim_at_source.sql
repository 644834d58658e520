WITH claimed AS (
    UPDATE shardwright.buckets b SET link = %(link)s
    FROM unnest(%(buckets)s::integer[], %(epochs)s::bigint[]) AS ordered (id, epoch)
    WHERE (b.id, b.epoch) = (ordered.id, ordered.epoch) AND b.state = 'active' AND b.link IS NULL
        AND EXISTS (SELECT FROM shardwright.moves WHERE id = %(move)s AND state = 'open')
    RETURNING b.id
)
SELECT shardwright.require(count(*) = cardinality(%(buckets)s::integer[]), 'the move is open and its buckets are free')
FROM claimed
