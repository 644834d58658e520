-- What buckets rely on that lives once per shard.
SELECT 'extension ' || quote_ident(extname) FROM pg_extension
UNION ALL
SELECT format('enum %s (%s)', enumtypid::regtype, string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder))
FROM pg_enum JOIN pg_type t ON t.oid = enumtypid
WHERE t.typnamespace::regnamespace::text !~ '^(bucket_[0-9]+|pg_temp_[0-9]+)$'
GROUP BY enumtypid
