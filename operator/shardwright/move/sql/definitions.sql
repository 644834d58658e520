-- Every object of a bucket, as (name, shape, wording). Shapes are equal on equal copies. The wording of an
-- expression can change when it is dumped and restored, so it is compared only with its own earlier self.
WITH relations AS MATERIALIZED (SELECT c.*, c.oid::regclass::text AS name FROM shardwright.relations(%(bucket)s) c)
SELECT name,
    (relkind, relpersistence, relowner::regrole, relreplident, relrowsecurity, relforcerowsecurity, reloptions,
        pg_get_expr(relpartbound, oid),
        ARRAY(SELECT inhparent::regclass FROM pg_inherits WHERE inhrelid = r.oid ORDER BY inhseqno),
        -- The fence takes away a sequence's privileges, and the flip carries them over.
        ARRAY(SELECT item::text FROM unnest(coalesce(relacl, acldefault('r', relowner))) item
            WHERE relkind <> 'S' ORDER BY 1),
        ARRAY(SELECT (attname, format_type(atttypid, atttypmod), attcollation::regcollation, attnotnull,
                attidentity, attgenerated, ARRAY(SELECT item::text FROM unnest(attacl) item ORDER BY 1))::text
            FROM pg_attribute WHERE attrelid = r.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
        (SELECT (seqtypid::regtype, seqstart, seqincrement, seqmax, seqmin, seqcache, seqcycle)::text
            FROM pg_sequence WHERE seqrelid = r.oid)
    )::text,
    (pg_get_partkeydef(oid),
        ARRAY(SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = r.oid ORDER BY adnum),
        ARRAY(SELECT pg_get_ruledef(w.oid) FROM pg_rewrite w WHERE ev_class = r.oid ORDER BY rulename)
    )::text
FROM relations r
UNION ALL
SELECT 'index ' || indexrelid::regclass,
    (name, indisunique, indisprimary, indisreplident, indnatts, indpred IS NULL)::text, pg_get_indexdef(indexrelid)
FROM relations r JOIN pg_index ON indrelid = r.oid AND indisvalid
UNION ALL
SELECT format('constraint %%I on %%s', conname, name),
    (contype, condeferrable, condeferred, convalidated, confrelid::regclass, confupdtype, confdeltype)::text,
    pg_get_constraintdef(k.oid)
FROM relations r JOIN pg_constraint k ON conrelid = r.oid AND conparentid = 0 AND contype <> 'n'
UNION ALL
SELECT format('trigger %%I on %%s', tgname, name), (tgfoid::regprocedure, tgtype, tgenabled)::text,
    pg_get_triggerdef(t.oid)
FROM relations r JOIN pg_trigger t ON tgrelid = r.oid AND NOT tgisinternal
UNION ALL
SELECT format('policy %%I on %%s', polname, name),
    (polcmd, polpermissive, ARRAY(SELECT role::regrole::text FROM unnest(polroles) role ORDER BY 1))::text,
    (pg_get_expr(polqual, polrelid), pg_get_expr(polwithcheck, polrelid))::text
FROM relations r JOIN pg_policy ON polrelid = r.oid
UNION ALL
SELECT 'function ' || p.oid::regprocedure, (prokind, proowner::regrole, prosecdef, proconfig, prosrc)::text,
    coalesce(pg_get_function_sqlbody(p.oid), '')
FROM pg_depend d JOIN pg_proc p ON p.oid = d.objid AND d.classid = 'pg_proc'::regclass
WHERE d.refclassid = 'pg_namespace'::regclass AND d.refobjid = to_regnamespace(shardwright.schema_name(%(bucket)s))
