-- What has been applied of the user's migrations, and what keeps a bucket's ids inside its block.

-- A step is a run of one file's statements that share a scope, and is one transaction wherever it runs.
-- Rows are only ever added, on the home shard first, so every shard holds the beginning of the same list.
-- A 'public' step's row commits with its statements. A 'bucket' step's row comes before any bucket here takes
-- it, and buckets.schema_steps is the number of the last one that a bucket took.
CREATE TABLE shardwright.steps (
    number integer PRIMARY KEY CHECK (number > 0),
    file text NOT NULL,
    scope text NOT NULL,
    statements jsonb NOT NULL, -- [{"line": 1, "sql": "..."}]
    ends_file boolean NOT NULL,
    -- The steps that this one corrects, by number, each with what a bucket that took it runs instead.
    repairs jsonb NOT NULL DEFAULT '{}',
    recorded_at timestamptz NOT NULL DEFAULT now()
);

-- The value that a sequence gives next. It stays so until the transaction ends.
CREATE FUNCTION shardwright.hold_sequence(sequence regclass) RETURNS numeric
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stride bigint := (SELECT seqincrement FROM pg_sequence WHERE seqrelid = sequence);
    upcoming numeric;
BEGIN
    EXECUTE format('ALTER SEQUENCE %s INCREMENT %s', sequence, stride);
    EXECUTE format('SELECT last_value::numeric + is_called::integer * $1 FROM %s', sequence)
    INTO upcoming USING stride;
    RETURN upcoming;
END $$;

-- Shifts each 64-bit sequence that is not yet in the bucket's block into it: 1 becomes the block's first id.
CREATE FUNCTION shardwright.confine_sequences(bucket integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s record;
    upcoming numeric;
BEGIN
    FOR s IN
        SELECT q.*, c.relname, b.first_id, b.last_id
        FROM shardwright.buckets b, shardwright.relations(bucket) c JOIN pg_sequence q ON q.seqrelid = c.oid
        WHERE b.id = bucket AND q.seqtypid = 'bigint'::regtype
            AND (q.seqmin, q.seqmax, q.seqcycle, q.seqincrement > 0) <> (b.first_id, b.last_id, false, true)
    LOOP
        upcoming := greatest(shardwright.hold_sequence(s.seqrelid), 1);
        IF s.seqincrement < 0 OR greatest(upcoming, s.seqstart) > s.last_id - s.first_id THEN
            RAISE EXCEPTION 'sequence "%" must count upwards, from below %', s.relname, s.last_id - s.first_id + 1
            USING ERRCODE = 'feature_not_supported',
                DETAIL = 'Each bucket draws its 64-bit ids from a block of that size.';
        END IF;
        EXECUTE format('ALTER SEQUENCE %s MINVALUE %s MAXVALUE %s START %s RESTART %s NO CYCLE',
            s.seqrelid::regclass, s.first_id, s.last_id,
            s.first_id - 1 + greatest(s.seqstart, 1), s.first_id - 1 + upcoming);
    END LOOP;
END $$;

-- The reverse, for one sequence or for a table's own, so that a statement finds them as in an ordinary
-- database. The same transaction must confine them again.
CREATE FUNCTION shardwright.release_sequences(bucket integer, relation name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    named oid := to_regclass(format('%I.%I', shardwright.schema_name(bucket), relation));
    s record;
BEGIN
    FOR s IN
        SELECT q.seqrelid, q.seqstart, b.first_id - 1 AS shift
        FROM shardwright.buckets b JOIN pg_sequence q ON (q.seqmin, q.seqmax) = (b.first_id, b.last_id)
        WHERE b.id = bucket AND q.seqrelid IN (
            SELECT named UNION ALL SELECT objid FROM pg_depend
            WHERE refclassid = 'pg_class'::regclass AND refobjid = named AND classid = 'pg_class'::regclass
        )
    LOOP
        EXECUTE format('ALTER SEQUENCE %s NO MINVALUE NO MAXVALUE START %s RESTART %s',
            s.seqrelid::regclass, s.seqstart - s.shift, shardwright.hold_sequence(s.seqrelid) - s.shift);
    END LOOP;
END $$;

-- ADD COLUMN makes a sequence and fills the rows from it in one statement. This runs between the two.
CREATE FUNCTION shardwright.confine_before_rewrite() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM shardwright.confine_sequences(b.id) FROM shardwright.buckets b
    WHERE shardwright.schema_name(b.id) = (
        SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = pg_event_trigger_table_rewrite_oid()
    );
END $$;

CREATE EVENT TRIGGER shardwright_confine_sequences ON table_rewrite
EXECUTE FUNCTION shardwright.confine_before_rewrite();
