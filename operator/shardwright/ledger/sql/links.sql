-- What keeps a bucket's two copies alike while a link joins them.

-- A stream's publication, slot, subscription and marker table all bear this name.
CREATE FUNCTION shardwright.stream_name(link text, from_origin boolean) RETURNS text LANGUAGE sql IMMUTABLE
RETURN 'shardwright_' || link || CASE WHEN from_origin THEN '_out' ELSE '_back' END;

-- Holds the link in this state until the transaction ends, and gives the stream that leaves this shard.
CREATE FUNCTION shardwright.hold_link(link text, wanted text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    stream text;
BEGIN
    SELECT shardwright.stream_name(l.id, l.origin) INTO stream FROM shardwright.links l
    WHERE l.id = link AND l.state = wanted AND l.timeline = shardwright.timeline() FOR SHARE;
    PERFORM shardwright.require(FOUND, format('link %s is %s, with no failover since it began', link, wanted));
    RETURN stream;
END $$;

CREATE FUNCTION shardwright.await_marker(stream text, marker bigint, patience interval) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    deadline timestamptz := clock_timestamp() + patience;
    seen boolean;
BEGIN
    LOOP
        EXECUTE format('SELECT marker >= $1 FROM shardwright.%I', stream) INTO seen USING marker;
        EXIT WHEN seen OR clock_timestamp() >= deadline;
        PERFORM pg_sleep(0.0005);
    END LOOP;
    RETURN seen;
END $$;

-- Streams carry no DDL, so a linked bucket takes none, nor does anything that it might depend on.
-- Movers get past this with session_replication_role, which only the admin can set.
CREATE FUNCTION shardwright.refuse_ddl() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    schemas text[];
    link record;
BEGIN
    -- A temporary view could reach a retired copy without passing its schema's privileges.
    IF TG_EVENT = 'sql_drop' THEN
        SELECT array_agg(coalesce(CASE object_type WHEN 'schema' THEN object_name END, schema_name, ''))
        INTO schemas FROM pg_event_trigger_dropped_objects()
        WHERE original AND NOT is_temporary AND object_type <> 'subscription';
    ELSE
        SELECT array_agg(coalesce(schema_name, '')) INTO schemas FROM pg_event_trigger_ddl_commands()
        WHERE object_type <> 'subscription'
            AND (schema_name IS DISTINCT FROM 'pg_temp' OR object_type NOT IN ('table', 'index', 'sequence'));
    END IF;
    IF schemas IS NULL THEN
        RETURN;
    END IF;
    PERFORM pg_advisory_xact_lock_shared(shardwright.gate(), -1); -- a new link waits for DDL under way
    SELECT l.move, l.peer, b.id AS bucket INTO link
    FROM shardwright.buckets b JOIN shardwright.links l ON l.id = b.link, unnest(schemas) AS touched
    WHERE touched = shardwright.schema_name(b.id) OR touched !~ '^bucket_[0-9]+$'
    ORDER BY b.id LIMIT 1;
    IF FOUND THEN
        RAISE EXCEPTION '% is refused while move % keeps a copy of bucket % on %',
            TG_TAG, link.move, link.bucket, link.peer USING
            ERRCODE = 'object_in_use',
            HINT = 'Wait until the move and its rollback window are over, or shorten resharding.rollbackWindow.';
    END IF;
END $$;

CREATE EVENT TRIGGER shardwright_refuse_ddl ON ddl_command_end EXECUTE FUNCTION shardwright.refuse_ddl();
CREATE EVENT TRIGGER shardwright_refuse_drop ON sql_drop EXECUTE FUNCTION shardwright.refuse_ddl();
