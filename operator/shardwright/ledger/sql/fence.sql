-- Shutting a bucket to everyone but the admin, and proving that a commit will outlive a failover.

-- The privileges that open a bucket: those on its schema, and on its sequences, which are also reached by oid.
CREATE FUNCTION shardwright.grants(bucket integer) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        WITH home AS (SELECT * FROM pg_namespace WHERE nspname = shardwright.schema_name(bucket)),
        objects AS (
            SELECT 'SCHEMA' AS kind, quote_ident(nspname) AS name, nspacl AS acl FROM home
            UNION ALL
            SELECT 'SEQUENCE', c.oid::regclass::text, coalesce(c.relacl, acldefault('s', c.relowner))
            FROM shardwright.relations(bucket) c WHERE c.relkind = 'S'
        ),
        held AS (
            SELECT kind, name, a.grantee, a.is_grantable, string_agg(DISTINCT a.privilege_type, ', ') AS privileges
            FROM objects, aclexplode(acl) a
            WHERE a.grantee <> (SELECT nspowner FROM home)
            GROUP BY kind, name, a.grantee, a.is_grantable
        )
        SELECT coalesce(jsonb_agg(g), '[]') FROM (
            SELECT kind || ' ' || string_agg(name, ', ') AS objects, privileges, is_grantable,
                CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS grantee
            FROM held GROUP BY kind, held.grantee, is_grantable, privileges
        ) g
    );
END $$;

-- A bucket's tables, sequences and views. pg_class has no index on the schema, but pg_depend has.
CREATE FUNCTION shardwright.relations(bucket integer) RETURNS SETOF pg_class LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT c.* FROM pg_depend d JOIN pg_class c ON c.oid = d.objid
    WHERE d.refclassid = 'pg_namespace'::regclass AND d.classid = 'pg_class'::regclass
        AND d.refobjid = to_regnamespace(shardwright.schema_name(bucket));
END;

CREATE FUNCTION shardwright.fence(grants jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    g record;
BEGIN
    FOR g IN SELECT * FROM jsonb_to_recordset(grants) AS r (objects text, grantee text) LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s CASCADE', g.objects, g.grantee);
    END LOOP;
END $$;

CREATE FUNCTION shardwright.unfence(grants jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    g record;
BEGIN
    FOR g IN SELECT * FROM jsonb_to_recordset(grants)
        AS r (objects text, grantee text, privileges text, is_grantable boolean)
    LOOP
        EXECUTE format('GRANT %s ON %s TO %s %s', g.privileges, g.objects, g.grantee,
            CASE WHEN g.is_grantable THEN 'WITH GRANT OPTION' END);
    END LOOP;
END $$;

-- Between two looks at something that a shut bucket waits for. No sleep is shorter than a millisecond, which is
-- longer than the usual wait, so the first looks follow each other at once.
CREATE FUNCTION shardwright.nap(waiting_since timestamptz) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF clock_timestamp() > waiting_since + interval '500 microseconds' THEN
        PERFORM pg_sleep(0.0005);
    END IF;
END $$;

-- Whether every commit that the caller has seen is on the synchronous standby, if there should be one.
-- A synchronous commit is no proof: it also returns when cancelled, or when the standby is struck off.
CREATE FUNCTION shardwright.confirmed(patience interval) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    needed pg_lsn := pg_current_wal_flush_lsn();
    started timestamptz := clock_timestamp();
BEGIN
    IF current_setting('synchronous_standby_names') = '' AND NOT coalesce(
        (SELECT s.replicated FROM shardwright.shards s JOIN shardwright.identity i ON i.shard = s.name), true
    ) THEN
        RETURN true;
    END IF;
    LOOP
        IF (
            SELECT bool_and(coalesce(w.flush_lsn >= needed, false)) FROM pg_stat_get_wal_senders() w
            WHERE w.sync_state IN ('sync', 'quorum') AND NOT EXISTS (
                SELECT FROM pg_get_replication_slots() s WHERE s.active_pid = w.pid AND s.slot_type = 'logical'
            )
        ) THEN
            RETURN true;
        END IF;
        EXIT WHEN clock_timestamp() >= started + patience;
        PERFORM shardwright.nap(started);
    END LOOP;
    RETURN false;
END $$;

CREATE FUNCTION shardwright.timeline() RETURNS bigint LANGUAGE sql
RETURN ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::bigint;

-- A step's compare-and-set: SW002 says that someone else got there first, so start again from the ledgers.
CREATE FUNCTION shardwright.require(holds boolean, expectation text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF holds IS NOT true THEN
        RAISE EXCEPTION 'the ledger has changed: expected that %', expectation USING ERRCODE = 'SW002';
    END IF;
END $$;
