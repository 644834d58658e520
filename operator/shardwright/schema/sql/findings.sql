-- What keeps a rehearsed schema from being sharded (fatal), and what it promises that one bucket cannot keep.
WITH relations AS MATERIALIZED (SELECT oid, relname, relkind FROM shardwright.relations(%(bucket)s)),
tables AS (
    SELECT r.oid, r.relname, a.attnum AS key, format_type(a.atttypid, a.atttypmod) AS key_type,
        a.atttypid = ANY (%(types)s::regtype[])
            AND NOT EXISTS (SELECT FROM pg_collation WHERE oid = a.attcollation AND NOT collisdeterministic) AS fits
    FROM relations r LEFT JOIN pg_attribute a ON a.attrelid = r.oid AND a.attname = %(key)s
    WHERE r.relkind = 'r'
),
sequences AS (
    SELECT r.oid, r.relname, s.seqtypid = 'bigint'::regtype AS wide, s.seqcycle, s.seqmin, s.seqmax
    FROM relations r JOIN pg_sequence s ON s.seqrelid = r.oid
),
-- Columns filled from a sequence, as an identity or by their default.
drawn AS (
    SELECT a.attrelid, a.attnum, a.attname, s.relname AS sequence, s.wide, fed.as_is,
        a.atttypid IN ('integer'::regtype, 'smallint'::regtype) AS narrow
    FROM sequences s, LATERAL (
        SELECT refobjid, refobjsubid, true FROM pg_depend
        WHERE classid = 'pg_class'::regclass AND objid = s.oid AND deptype = 'i'
        UNION ALL
        SELECT f.adrelid, f.adnum, pg_get_expr(f.adbin, f.adrelid) ~ '^nextval\(''.*''::regclass\)$'
        FROM pg_depend d JOIN pg_attrdef f ON f.oid = d.objid
        WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = s.oid AND d.classid = 'pg_attrdef'::regclass
    ) fed (relation, number, as_is)
    JOIN pg_attribute a ON (a.attrelid, a.attnum) = (fed.relation, fed.number)
),
-- Columns whose every value belongs to one bucket.
local AS (SELECT oid AS attrelid, key AS attnum FROM tables UNION SELECT attrelid, attnum FROM drawn WHERE wide AND as_is),
-- Each pair of columns that a foreign key matches.
pairs AS (
    SELECT k.conname, t.relname, k.confrelid, pair.theirs, a.attname,
        a.atttypid IN ('integer'::regtype, 'smallint'::regtype) AS narrow,
        pair.ours = t.key AND pair.theirs = parent.key AS joins_keys, pair.theirs = parent.key AS to_key
    FROM tables t JOIN pg_constraint k ON k.conrelid = t.oid AND k.contype = 'f'
    JOIN tables parent ON parent.oid = k.confrelid
    CROSS JOIN unnest(k.conkey, k.confkey) pair (ours, theirs)
    JOIN pg_attribute a ON (a.attrelid, a.attnum) = (t.oid, pair.ours)
)

SELECT true, format(
    'Table "%%s" has no key column "%%s". Every table needs it: add the column, or take the table out.',
    relname, %(key)s::text)
FROM tables WHERE key IS NULL

UNION ALL SELECT true, format(
    'The key column "%%s" of table "%%s" is %%s. Make it %%s, and any collation deterministic.',
    %(key)s::text, relname, key_type, array_to_string(%(types)s::regtype[], ' or '))
FROM tables WHERE key IS NOT NULL AND NOT fits

UNION ALL SELECT true, format(
    'Column "%%s" of table "%%s" is too narrow for the ids of 64-bit sequence "%%s". '
    'Make the column bigint, or declare the sequence AS integer.', d.attname, t.relname, d.sequence)
FROM drawn d JOIN tables t ON t.oid = d.attrelid WHERE d.wide AND d.narrow AND d.as_is

UNION ALL SELECT true, format(
    'Column "%%s" of table "%%s" is too narrow for the 64-bit ids that foreign key "%%s" refers to. Make it bigint.',
    p.attname, p.relname, p.conname)
FROM pairs p JOIN drawn d ON (d.attrelid, d.attnum) = (p.confrelid, p.theirs)
WHERE p.narrow AND d.wide AND d.as_is AND NOT p.to_key

UNION ALL SELECT true, format('Table "%%s" has the name of a type. Rename one of them.', t.relname)
FROM tables t JOIN pg_type ON typname = t.relname AND typnamespace = 'public'::regnamespace

UNION ALL SELECT true, format('Schema "%%s" is not supported. Only extensions that live in public are.', nspname)
FROM pg_namespace WHERE nspname !~ '^(pg_.*|information_schema|public|shardwright|bucket_[0-9]+)$'

UNION ALL SELECT false, format(
    '%%s "%%s" of table "%%s" is enforced within each bucket only, so rows of different keys may still '
    'conflict. Add "%%s" to its columns to say so.',
    CASE WHEN i.indisprimary THEN 'Primary key' WHEN i.indisunique THEN 'Unique index' ELSE 'Exclusion constraint' END,
    (SELECT relname FROM pg_class WHERE oid = i.indexrelid), t.relname, %(key)s::text)
FROM tables t JOIN pg_index i ON i.indrelid = t.oid
WHERE (i.indisunique OR i.indisexclusion) AND NOT EXISTS (
    SELECT FROM generate_series(1, i.indnkeyatts) n
    WHERE (t.oid, i.indkey[n - 1]) IN (SELECT * FROM local) AND (NOT i.indisexclusion OR (
        SELECT o.oprname = '=' FROM pg_constraint k JOIN pg_operator o ON o.oid = k.conexclop[n]
        WHERE k.conrelid = t.oid AND k.conindid = i.indexrelid AND k.contype <> 'f'
    ))
)

UNION ALL SELECT false, format(
    'Foreign key "%%s" of table "%%s" sees only the rows of its own bucket, so it may refuse a row of another '
    'key, or take one for another. Add "%%s" to both sides.', conname, relname, %(key)s::text)
FROM pairs p LEFT JOIN drawn d ON (d.attrelid, d.attnum) = (p.confrelid, p.theirs) AND NOT p.to_key
GROUP BY conname, relname HAVING NOT bool_or(coalesce(joins_keys, false) OR coalesce(d.wide AND d.as_is, false))

UNION ALL SELECT false, format(
    'The key column of table "%%s" is filled from sequence "%%s", whose values mostly belong in other buckets '
    'and are refused. Give the key in every INSERT.', t.relname, d.sequence)
FROM tables t JOIN drawn d ON (d.attrelid, d.attnum) = (t.oid, t.key)
