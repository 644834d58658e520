-- A bucket's definitions, less the row check: each part's rank, how to make it, and how to unmake it.
WITH relations AS (SELECT *, oid::regclass AS name FROM pg_class WHERE oid = ANY (%(relations)s::oid[])),
columns AS (
    SELECT a.*, r.name, pg_get_expr(d.adbin, d.adrelid) AS expression,
        row_number() OVER (PARTITION BY r.oid ORDER BY a.attnum) AS position,
        format('ALTER TABLE %%s ALTER COLUMN %%I', r.name, a.attname) AS altering
    FROM relations r JOIN pg_attribute a ON a.attrelid = r.oid AND a.attnum > 0 AND NOT a.attisdropped
    LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
    WHERE r.relkind = 'r'
),
constraints AS (
    SELECT k.*, r.name FROM relations r JOIN pg_constraint k ON k.conrelid = r.oid
    WHERE k.conname <> 'shardwright_key'
),
indexes AS (SELECT i.*, i.indexrelid::regclass AS name FROM relations r JOIN pg_index i ON i.indrelid = r.oid),
comments (subject, text) AS (
    SELECT format('%%s %%s', CASE relkind WHEN 'S' THEN 'SEQUENCE' ELSE 'TABLE' END, name),
        obj_description(oid, 'pg_class') FROM relations
    UNION ALL SELECT format('COLUMN %%s.%%I', name, attname), col_description(attrelid, attnum) FROM columns
    UNION ALL SELECT format('INDEX %%s', name), obj_description(indexrelid, 'pg_class') FROM indexes
    UNION ALL SELECT format('CONSTRAINT %%I ON %%s', conname, name), obj_description(oid, 'pg_constraint')
    FROM constraints
)

SELECT 0, format('table %%s %%s', name, (reloptions, relreplident)), NULL FROM relations WHERE relkind = 'r'

UNION ALL SELECT 0, format('sequence %%s %%s', name, (
    seqtypid::regtype, seqstart, seqincrement, seqmin, seqmax, seqcache, seqcycle,
    (SELECT (refobjid::regclass, refobjsubid) FROM pg_depend
     WHERE classid = 'pg_class'::regclass AND objid = seqrelid AND refclassid = classid)
)), NULL
FROM relations JOIN pg_sequence ON seqrelid = oid

UNION ALL SELECT 1, format('column %%s.%%I %%s %%s', name, attname, format_type(atttypid, atttypmod), (
    position, attcollation::regcollation, attidentity, attgenerated, attstorage, attcompression, attstattarget,
    CASE WHEN attgenerated <> '' THEN expression END,
    -- Only the options that a file can set: some servers add one of their own, which differs on every run.
    ARRAY(SELECT option FROM unnest(attoptions) option WHERE starts_with(option, 'n_distinct') ORDER BY option)
)), NULL
FROM columns

UNION ALL SELECT 2, altering || ' SET DEFAULT ' || expression, altering || ' DROP DEFAULT'
FROM columns WHERE expression IS NOT NULL AND attgenerated = ''

UNION ALL SELECT 2, altering || ' SET NOT NULL', altering || ' DROP NOT NULL' FROM columns WHERE attnotnull

UNION ALL SELECT 3, pg_get_indexdef(indexrelid, 0, true), format('DROP INDEX %%s', name)
FROM indexes WHERE indexrelid NOT IN (SELECT conindid FROM constraints WHERE contype <> 'f')

UNION ALL SELECT CASE contype WHEN 'f' THEN 4 ELSE 3 END,
    format('ALTER TABLE %%s ADD CONSTRAINT %%I %%s', name, conname, pg_get_constraintdef(oid)),
    format('ALTER TABLE %%s DROP CONSTRAINT %%I', name, conname)
FROM constraints WHERE contype <> 'n'

UNION ALL SELECT 5, format('COMMENT ON %%s IS %%L', subject, text), format('COMMENT ON %%s IS NULL', subject)
FROM comments WHERE text IS NOT NULL
