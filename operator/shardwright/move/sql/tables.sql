-- The tables that hold the buckets' rows, by the catalog and not by any publication. Largest first.
SELECT bucket, c.oid::regclass::text AS name, pg_table_size(c.oid) AS bytes,
    pg_total_relation_size(c.oid) AS bytes_with_indexes,
    pg_relation_size(c.oid) / current_setting('block_size')::integer AS pages,
    columns.list AS columns, coalesce(columns.binary, true) AS binary, c.relforcerowsecurity AS forces_row_security,
    coalesce(hashed.plain, '{}') AS plain_columns, coalesce(hashed.other, '{}') AS other_columns
FROM unnest(%(buckets)s::integer[]) AS bucket, shardwright.relations(bucket) c,
LATERAL (
    SELECT string_agg(quote_ident(a.attname), ', ' ORDER BY a.attnum) AS list, NOT EXISTS (
        -- A type without binary input may sit at any depth of arrays, domains, composites and ranges.
        WITH RECURSIVE used (oid) AS (
            SELECT atttypid FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0
            UNION
            SELECT inner_type FROM used JOIN pg_type t USING (oid), LATERAL (
                VALUES (t.typelem), (t.typbasetype)
                UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0
                UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)
            ) AS parts (inner_type)
        )
        SELECT FROM used JOIN pg_type t USING (oid) WHERE t.typsend = 0 OR t.typreceive = 0
    ) AS binary
    FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped AND a.attgenerated = ''
) AS columns,
LATERAL (
    SELECT array_agg(attname::text ORDER BY attnum) FILTER (WHERE is_plain) AS plain,
        array_agg(attname::text ORDER BY attnum) FILTER (WHERE NOT is_plain) AS other
    FROM pg_attribute, LATERAL (SELECT atttypid = ANY (
        '{bool, int2, int4, int8, numeric, text, varchar, bytea, uuid, date, timestamp, timestamptz, json, jsonb}'::regtype[]
    )) AS kind (is_plain)
    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
) AS hashed
WHERE c.relkind = 'r'
ORDER BY bytes DESC, name
