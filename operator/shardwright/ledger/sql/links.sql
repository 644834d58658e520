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
    started timestamptz := clock_timestamp();
    seen boolean;
BEGIN
    LOOP
        EXECUTE format('SELECT marker >= $1 FROM shardwright.%I', stream) INTO seen USING marker;
        EXIT WHEN seen OR clock_timestamp() >= started + patience;
        PERFORM shardwright.nap(started);
    END LOOP;
    RETURN seen;
END $$;

-- Streams carry no DDL, so a shard with a link takes none but on temporary objects and subscriptions.
-- Movers get past this with session_replication_role, which only the admin can set.
CREATE FUNCTION shardwright.refuse_ddl() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    refused boolean;
    link record;
BEGIN
    IF TG_TAG LIKE '% SUBSCRIPTION' THEN
        RETURN;
    ELSIF TG_EVENT = 'ddl_command_start' THEN
        -- Refused early where that is certain, or it would first queue for its lock, with traffic behind it.
        refused := pg_my_temp_schema() = 0 AND (TG_TAG LIKE 'ALTER %' OR TG_TAG = 'CREATE INDEX');
    ELSIF TG_EVENT = 'sql_drop' THEN
        refused := EXISTS (SELECT FROM pg_event_trigger_dropped_objects() WHERE original AND NOT is_temporary);
    ELSE
        refused := EXISTS (
            SELECT FROM pg_event_trigger_ddl_commands() made
            WHERE made.object_type <> 'rule' AND made.schema_name IS DISTINCT FROM 'pg_temp'
                OR made.object_type = 'rule' AND TG_TAG <> 'CREATE VIEW'
                -- A temporary view or function could reach a retired copy without passing its schema's privileges.
                OR made.object_type IN ('view', 'function', 'procedure') AND EXISTS (
                    SELECT FROM shardwright.buckets b, shardwright.relations(b.id) r, pg_depend d
                    WHERE b.link IS NOT NULL AND d.refclassid = 'pg_class'::regclass AND d.refobjid = r.oid
                        AND (d.objid = made.objid OR d.objid IN (SELECT oid FROM pg_rewrite WHERE ev_class = made.objid))
                )
        );
    END IF;
    IF NOT refused THEN
        RETURN;
    END IF;
    IF TG_EVENT <> 'ddl_command_start' THEN
        PERFORM pg_advisory_xact_lock_shared(shardwright.gate(), -1); -- a new link waits for DDL under way
    END IF;
    SELECT l.move, l.peer, b.id AS bucket INTO link
    FROM shardwright.buckets b JOIN shardwright.links l ON l.id = b.link ORDER BY b.id LIMIT 1;
    IF FOUND THEN
        RAISE EXCEPTION '% is refused while move % keeps a copy of bucket % on %',
            TG_TAG, link.move, link.bucket, link.peer USING
            ERRCODE = 'object_in_use',
            HINT = 'Wait until the move and its rollback window are over, or shorten resharding.rollbackWindow.';
    END IF;
END $$;

CREATE EVENT TRIGGER shardwright_refuse_ddl_early ON ddl_command_start EXECUTE FUNCTION shardwright.refuse_ddl();
CREATE EVENT TRIGGER shardwright_refuse_ddl ON ddl_command_end EXECUTE FUNCTION shardwright.refuse_ddl();
CREATE EVENT TRIGGER shardwright_refuse_drop ON sql_drop EXECUTE FUNCTION shardwright.refuse_ddl();
