-- What cannot travel by COPY and a logical stream, or would go on reaching the old copy.
WITH relations AS MATERIALIZED (
    SELECT c.*, c.oid::regclass::text AS name
    FROM unnest(%(buckets)s::integer[]) AS bucket, shardwright.relations(bucket) c
),
columns AS (
    SELECT r.oid, r.name || '.' || quote_ident(a.attname) AS name, a.attnum, a.attgenerated, t.typname
    FROM relations r JOIN pg_attribute a ON a.attrelid = r.oid AND a.attnum > 0
    JOIN pg_type declared ON declared.oid = a.atttypid
    JOIN pg_type t ON t.oid IN (declared.oid, declared.typelem, declared.typbasetype)
    WHERE r.relkind = 'r' AND t.typnamespace = 'pg_catalog'::regnamespace
)
SELECT name || CASE relkind
    WHEN 'm' THEN ' is a materialized view: drop it, and create it again after the move'
    WHEN 'f' THEN ' is a foreign table: drop it, and create it again after the move'
    ELSE ' is unlogged: run ALTER TABLE ... SET LOGGED'
END
FROM relations WHERE relkind IN ('m', 'f') OR relkind = 'r' AND relpersistence = 'u'
UNION ALL
SELECT name || ' may refer to large objects, which belong to no bucket: store the data as bytea'
FROM columns WHERE typname = 'oid' AND EXISTS (SELECT FROM pg_largeobject_metadata)
UNION ALL
SELECT format('%%s has type %%s, whose values mean something else on another server: make it text', name, typname)
FROM columns WHERE typname ~ '^reg' AND typname NOT IN ('regconfig', 'regdictionary')
UNION ALL
SELECT name || ' is a generated column in the replica identity, which streams omit: key the table on other columns'
FROM columns c JOIN pg_index i ON i.indexrelid = pg_get_replica_identity_index(c.oid)
WHERE c.attgenerated <> '' AND c.attnum = ANY (i.indkey)
UNION ALL
SELECT format('trigger %%I on %%s would fire again on the copy: run ALTER TABLE ... ENABLE TRIGGER', t.tgname, r.name)
FROM relations r JOIN pg_trigger t ON t.tgrelid = r.oid WHERE t.tgenabled IN ('A', 'R')
UNION ALL
SELECT format('foreign key %%I on %%s refers to another bucket: drop it', k.conname, r.name)
FROM relations r JOIN pg_constraint k ON k.conrelid = r.oid JOIN pg_class other ON other.oid = k.confrelid
WHERE other.relnamespace <> r.relnamespace AND other.relnamespace::regnamespace::text ~ '^bucket_[0-9]+$'
UNION ALL
SELECT DISTINCT format('%%s depends on %%s from outside its bucket: drop it',
    pg_describe_object(d.classid, d.objid, 0), r.name)
FROM relations r
JOIN pg_depend d ON (d.refclassid, d.refobjid) IN (('pg_class'::regclass, r.oid), ('pg_type'::regclass, r.reltype))
LEFT JOIN pg_class holder ON holder.oid = CASE d.classid
    WHEN 'pg_class'::regclass THEN d.objid
    WHEN 'pg_rewrite'::regclass THEN (SELECT ev_class FROM pg_rewrite WHERE oid = d.objid)
    WHEN 'pg_constraint'::regclass THEN (SELECT conrelid FROM pg_constraint WHERE oid = d.objid)
    WHEN 'pg_policy'::regclass THEN (SELECT polrelid FROM pg_policy WHERE oid = d.objid)
    WHEN 'pg_attrdef'::regclass THEN (SELECT adrelid FROM pg_attrdef WHERE oid = d.objid)
END
LEFT JOIN pg_proc p ON d.classid = 'pg_proc'::regclass AND p.oid = d.objid
WHERE d.deptype <> 'i' AND coalesce(holder.relnamespace, p.pronamespace) <> r.relnamespace
    AND (holder.relpersistence, holder.relkind) IS DISTINCT FROM ('t', 'r')
ORDER BY 1
