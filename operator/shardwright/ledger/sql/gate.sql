-- What clients use. These run with the caller's rights and search_path.

-- The first half of a gate's advisory lock; the second is the bucket. Applications must not use it.
CREATE FUNCTION shardwright.gate() RETURNS integer LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN 1398229828;

CREATE FUNCTION shardwright.schema_name(bucket integer) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN 'bucket_' || lpad(bucket::text, greatest(4, length(bucket::text)), '0');

-- A transaction's first act. Raises MOVED (SW001) unless this server owns the bucket.
CREATE FUNCTION shardwright.enter(bucket integer) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    home text := shardwright.schema_name(bucket);
    unused text := pg_catalog.pg_advisory_xact_lock_shared(shardwright.gate(), bucket);
    state text;
    peer text;
    epoch bigint;
    host text;
    port integer;
BEGIN
    -- The row is the snapshot's view, which may predate the wait above; the privilege is the present one.
    SELECT b.state, b.peer, b.epoch INTO state, peer, epoch FROM shardwright.buckets b WHERE b.id = bucket;
    IF state = 'active' AND NOT pg_catalog.pg_is_in_recovery()
        AND pg_catalog.has_schema_privilege(pg_catalog.to_regnamespace(home)::oid, 'USAGE') THEN
        unused := pg_catalog.set_config('search_path', home || ', public', true);
        RETURN;
    END IF;
    SELECT s.host, s.port INTO host, port FROM shardwright.shards s WHERE s.name = peer;
    RAISE EXCEPTION 'MOVED: bucket % is not served here', bucket USING
        ERRCODE = 'SW001',
        HINT = 'Nothing has run. Read the map again and go to the bucket''s owner.',
        DETAIL = CASE WHEN state = 'retired' AND host IS NOT NULL
            THEN json_build_object('shard', peer, 'host', host, 'port', port, 'epoch', epoch)::text ELSE '{}' END;
END $$;

-- This shard's part of the map, in one snapshot.
CREATE FUNCTION shardwright.directory() RETURNS json LANGUAGE sql STABLE
RETURN json_build_object(
    'identity', (SELECT to_json(i) FROM shardwright.identity i),
    'shards', (SELECT coalesce(json_agg(s ORDER BY s.name), '[]') FROM shardwright.shards s),
    'buckets', (SELECT coalesce(json_agg(b ORDER BY b.id), '[]') FROM shardwright.buckets b)
);

CREATE FUNCTION shardwright.refuse_key_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'the shard key of a row in "%" cannot change', TG_TABLE_NAME USING
        ERRCODE = 'check_violation',
        HINT = 'Insert the row under its new key, then delete the old one.';
END $$;
