-- Tables whose updates a stream cannot look up by key, and the replica identity that each should get.
SELECT c.oid::regclass::text AS name,
    CASE WHEN c.relreplident = 'f' THEN NULL
        WHEN best.indisprimary THEN 'DEFAULT'
        ELSE coalesce('USING INDEX ' || quote_ident(best.relname), 'FULL')
    END AS wanted,
    best.relname IS NULL OR c.relreplident = 'f' AND NOT best.indisprimary AS compares_whole_rows,
    -- From 18 on, such a column must be published if it is in the identity, and then cannot be applied.
    current_setting('server_version_num')::integer >= 180000 AND EXISTS (
        SELECT FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attgenerated <> '' AND NOT a.attisdropped
            AND (best.relname IS NULL OR c.relreplident = 'f')
    ) AS has_generated_identity
FROM unnest(%(buckets)s::integer[]) AS bucket, shardwright.relations(bucket) c
LEFT JOIN LATERAL (
    SELECT i.indisprimary, index.relname FROM pg_index i JOIN pg_class index ON index.oid = i.indexrelid
    WHERE i.indrelid = c.oid AND i.indisunique AND i.indimmediate AND i.indisvalid
        AND i.indpred IS NULL AND i.indexprs IS NULL AND NOT EXISTS (
            SELECT FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum = ANY (i.indkey)
                AND (NOT a.attnotnull OR a.attgenerated <> '' AND NOT i.indisprimary)
        )
    ORDER BY i.indisprimary DESC, index.relname LIMIT 1
) AS best ON true
WHERE c.relkind = 'r' AND pg_get_replica_identity_index(c.oid) IS NULL
ORDER BY name
