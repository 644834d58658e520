-- Tables whose updates a stream cannot look up by key, and the replica identity that each should get.
SELECT c.oid::regclass::text AS name,
    CASE WHEN c.relreplident = 'f' THEN NULL
        WHEN best.indisprimary THEN 'DEFAULT'
        ELSE coalesce('USING INDEX ' || quote_ident(best.relname), 'FULL')
    END AS wanted,
    CASE c.relreplident WHEN 'n' THEN 'NOTHING' ELSE 'DEFAULT' END AS own,
    pg_table_size(c.oid) AS bytes,
    best.relname IS NULL OR c.relreplident = 'f' AND NOT best.indisprimary AS compares_whole_rows,
    -- Where values can be equal yet differ, as 1.0 and 1.00 do, a stream may change the wrong one of two rows.
    NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p') AND best.relname IS NULL AND EXISTS (
        SELECT FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
        LEFT JOIN pg_collation k ON k.oid = a.attcollation
        WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT (
            t.typtype = 'e' OR t.oid = 'numeric'::regtype AND a.atttypmod >= 0 OR coalesce(k.collisdeterministic, true)
            AND t.oid = ANY ('{bool, int2, int4, int8, text, varchar, bytea, uuid, inet, date, time, timestamp, timestamptz}'::regtype[])
        )
    ) AS has_lookalikes,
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
