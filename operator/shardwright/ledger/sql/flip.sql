-- The steps of a flip, in order. Both sides write their changes before the bucket is shut, where nobody can see
-- them yet, so that little more than the commits is left for the pause.

CREATE FUNCTION shardwright.lock_tables(bucket integer, mode text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tables text := (
        SELECT string_agg('ONLY ' || c.oid::regclass::text, ', ' ORDER BY c.oid)
        FROM shardwright.relations(bucket) c WHERE c.relkind IN ('r', 'p')
    );
BEGIN
    IF tables IS NOT NULL THEN
        EXECUTE format('LOCK TABLE %s IN %s MODE', tables, mode);
    END IF;
END $$;

-- Source. Keeps others from flipping the bucket and makes autovacuum yield, but stops no traffic.
CREATE FUNCTION shardwright.hold_bucket(bucket integer, at_epoch bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM shardwright.lock_tables(bucket, 'SHARE UPDATE EXCLUSIVE');
    PERFORM FROM shardwright.buckets b WHERE b.id = bucket AND b.state = 'active' AND b.epoch = at_epoch
    FOR NO KEY UPDATE;
    PERFORM shardwright.require(FOUND, format('bucket %s is active at epoch %s', bucket, at_epoch));
END $$;

-- Source. Committing this is the commit point of the flip.
CREATE FUNCTION shardwright.retire(bucket integer, new_epoch bigint, via text, new_token uuid) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    destination text;
    stream text;
    grants jsonb := shardwright.grants(bucket);
BEGIN
    UPDATE shardwright.links l SET flipped_at = clock_timestamp() WHERE l.id = via RETURNING l.peer INTO destination;
    stream := shardwright.hold_link(via, 'streaming');
    UPDATE shardwright.buckets b SET state = 'retired', epoch = new_epoch, peer = destination
    WHERE b.id = bucket AND b.link = via AND b.state = 'active' AND b.epoch = new_epoch - 1;
    PERFORM shardwright.require(FOUND, format('bucket %s is active at epoch %s', bucket, new_epoch - 1));
    INSERT INTO shardwright.handovers VALUES (bucket, new_token)
    ON CONFLICT ON CONSTRAINT handovers_pkey DO UPDATE SET token = new_token, details = '{}';
    PERFORM shardwright.fence(grants);
    EXECUTE format('ALTER PUBLICATION %I DROP TABLES IN SCHEMA %I', stream, shardwright.schema_name(bucket));
    RETURN grants;
END $$;

-- Target. Committing this says that the copy is whole, and may be activated by whoever brings the token.
CREATE FUNCTION shardwright.make_ready(bucket integer, new_epoch bigint, via text, new_token uuid, new_details jsonb)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM shardwright.hold_link(via, 'streaming');
    UPDATE shardwright.buckets b SET state = 'ready', epoch = new_epoch
    WHERE b.id = bucket AND b.link = via AND (
        b.state = 'ready' AND b.epoch = new_epoch OR b.state IN ('incoming', 'retired') AND b.epoch = new_epoch - 1
    );
    PERFORM shardwright.require(FOUND, format('bucket %s follows epoch %s', bucket, new_epoch - 1));
    INSERT INTO shardwright.handovers VALUES (bucket, new_token, new_details)
    ON CONFLICT ON CONSTRAINT handovers_pkey DO UPDATE SET token = new_token, details = new_details;
    -- RESTART makes sessions forget the values that they cached when the bucket was last here.
    EXECUTE (
        SELECT coalesce(string_agg(format('ALTER SEQUENCE %s RESTART', c.oid::regclass), ';'), '')
        FROM shardwright.relations(bucket) c JOIN pg_sequence s ON s.seqrelid = c.oid WHERE s.seqcache > 1
    );
END $$;

-- Target, as the source is about to shut. The pause is counted from here.
CREATE FUNCTION shardwright.start_clock(bucket integer) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    UPDATE shardwright.handovers h SET details = details || jsonb_build_object('shut_at', clock_timestamp())
    WHERE h.bucket = start_clock.bucket;
END;

-- Source. Waits out the transactions in the bucket, and keeps new ones out until this one ends.
CREATE FUNCTION shardwright.shut(bucket integer, mode text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(shardwright.gate(), bucket);
    -- Below the usual deadlock_timeout: in a deadlock with a client that skips the gate, the mover gives way.
    SET LOCAL lock_timeout = '500ms';
    PERFORM shardwright.lock_tables(bucket, mode);
END $$;

-- Where the sequences stand. LOCK does not take them, so to stop one it is given to its own owner.
CREATE FUNCTION shardwright.sequences(bucket integer, stop boolean) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    s record;
    position bigint;
    is_called boolean;
    positions jsonb := '[]';
BEGIN
    FOR s IN SELECT c.oid::regclass AS name, c.relowner::regrole AS owner
        FROM shardwright.relations(bucket) c WHERE c.relkind = 'S'
    LOOP
        IF stop THEN
            EXECUTE format('ALTER SEQUENCE %s OWNER TO %s', s.name, s.owner);
        END IF;
        position := pg_sequence_last_value(s.name);
        is_called := position IS NOT NULL;
        IF NOT is_called THEN
            EXECUTE format('SELECT last_value FROM %s', s.name) INTO position;
        END IF;
        positions := positions || jsonb_build_array(jsonb_build_array(s.name, position, is_called));
    END LOOP;
    RETURN positions;
END $$;

-- Target, after make_ready, and only with the source shut: this outlives a rollback, until the next try redoes it.
CREATE FUNCTION shardwright.set_sequences(positions jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM setval((p ->> 0)::regclass, (p ->> 1)::bigint, (p ->> 2)::boolean) FROM jsonb_array_elements(positions) p;
END $$;

-- Source, just before the commit point.
CREATE FUNCTION shardwright.require_wanted(move text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM shardwright.moves m WHERE m.id = move AND m.state = 'open' AND NOT m.paused FOR SHARE;
    PERFORM shardwright.require(FOUND, format('move %s is still wanted', move));
END $$;

-- Source. Does not ask whether the retirement would survive a failover: the caller must know that.
CREATE FUNCTION shardwright.unconfirmed_token(bucket integer, at_epoch bigint, target text) RETURNS uuid
LANGUAGE sql
RETURN (
    SELECT h.token FROM shardwright.buckets b JOIN shardwright.handovers h ON h.bucket = b.id
    WHERE b.id = unconfirmed_token.bucket AND b.state = 'retired' AND b.epoch = at_epoch AND b.peer = target
);

-- Source, for anyone. NULL unless the bucket has left for this target for good.
CREATE FUNCTION shardwright.handover_token(bucket integer, at_epoch bigint, target text) RETURNS uuid
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    token uuid := shardwright.unconfirmed_token(bucket, at_epoch, target);
BEGIN
    IF token IS NULL THEN
        RETURN NULL;
    END IF;
    RETURN CASE WHEN shardwright.confirmed('1s') THEN token END;
END $$;

-- Target. Must not be committed before the source has given out the token. False if it is too late.
CREATE FUNCTION shardwright.open_bucket(bucket integer, at_epoch bigint, proof uuid) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    via text;
    grants jsonb;
    stream text;
BEGIN
    UPDATE shardwright.buckets b SET state = 'active', peer = NULL FROM shardwright.handovers h
    WHERE b.id = open_bucket.bucket AND b.state = 'ready' AND b.epoch = at_epoch AND h.bucket = b.id AND h.token = proof
    RETURNING b.link, h.details -> 'grants' INTO via, grants;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM shardwright.unfence(grants);
    -- A link that is being closed may have lost its publication, and needs no way back.
    SELECT shardwright.stream_name(l.id, l.origin) INTO stream FROM shardwright.links l
    WHERE l.id = via AND l.state = 'streaming' FOR SHARE;
    IF FOUND THEN
        EXECUTE format('ALTER PUBLICATION %I ADD TABLES IN SCHEMA %I', stream, shardwright.schema_name(bucket));
    END IF;
    RETURN true;
END $$;

-- Target, as the last act before the activation commits.
CREATE FUNCTION shardwright.record_flip(bucket integer) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    flip jsonb := (SELECT h.details FROM shardwright.handovers h WHERE h.bucket = record_flip.bucket);
    pause_ms numeric := round(1000 * extract(epoch FROM clock_timestamp() - (flip ->> 'shut_at')::timestamptz), 1);
    message text := format('Moved bucket %s from %s to %s: %s, verified, paused %s ms',
        bucket, flip ->> 'source', flip ->> 'target', flip ->> 'size', round(pause_ms));
    facts jsonb := flip - '{move, grants, size, shut_at}'::text[] || jsonb_build_object('bucket', bucket, 'pause_ms', pause_ms);
BEGIN
    INSERT INTO shardwright.journal (move, reason, message, details) VALUES (flip ->> 'move', 'BucketMoved', message, facts);
END $$;

-- Target, for anyone with the token. True if this call activated the bucket; false if it was too late to.
CREATE FUNCTION shardwright.activate(bucket integer, at_epoch bigint, proof uuid) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET session_replication_role = replica
SET lock_timeout = '3s' AS $$
BEGIN
    -- Looking first keeps a late or mistaken caller from queueing at the gate of a bucket in use.
    PERFORM FROM shardwright.buckets b JOIN shardwright.handovers h ON h.bucket = b.id
    WHERE b.id = activate.bucket AND b.state = 'ready' AND b.epoch = at_epoch AND h.token = proof;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM pg_advisory_xact_lock(shardwright.gate(), bucket);
    IF NOT shardwright.open_bucket(bucket, at_epoch, proof) THEN
        RETURN false;
    END IF;
    PERFORM shardwright.record_flip(bucket);
    RETURN true;
END $$;
