-- Only a forwarding address may be overwritten.
WITH claimed AS (
    INSERT INTO shardwright.buckets AS b
    SELECT (jsonb_populate_record(NULL::shardwright.buckets,
        source_row || jsonb_build_object('state', 'incoming', 'peer', %(peer)s::text, 'link', %(link)s::text))).*
    FROM jsonb_array_elements(%(rows)s) AS source_row
    ON CONFLICT (id) DO UPDATE SET state = excluded.state, epoch = excluded.epoch, peer = excluded.peer,
        link = excluded.link, schema_steps = excluded.schema_steps, excluded = excluded.excluded,
        own_identities = excluded.own_identities
    WHERE b.state = 'retired' AND b.link IS NULL AND b.epoch <= excluded.epoch
    RETURNING b.id
)
SELECT shardwright.require(count(*) > 0 AND count(*) = jsonb_array_length(%(rows)s), 'the target has no other copy')
FROM claimed
