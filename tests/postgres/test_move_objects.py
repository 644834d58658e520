"""Every kind of object travels, or is refused by name before anything starts."""

import subprocess

import psycopg
import pytest

from shardwright.move.errors import Unmovable
from tests.support.resharding import (
    Operator,
    assert_tidy,
    close_way_back,
    finish,
    journal,
    move,
    mover,
    run_until,
)

SHARED = """CREATE EXTENSION citext SCHEMA public; CREATE EXTENSION isn SCHEMA public;
    CREATE TYPE public.mood AS ENUM ('calm', 'busy'); CREATE TYPE public.pair AS (a public.mood, b text)"""

KINDS = r"""
CREATE TABLE log (msg text);
CREATE TABLE deferred (id int, v int, PRIMARY KEY (id) DEFERRABLE);
CREATE TABLE only_unique (code text NOT NULL UNIQUE, doc json);
CREATE TABLE unidentified (id int PRIMARY KEY, doc json);
ALTER TABLE unidentified REPLICA IDENTITY NOTHING;
CREATE TABLE computed (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, gone int, n int,
    twice int GENERATED ALWAYS AS (2 * n) STORED);
ALTER TABLE computed DROP gone;
CREATE TABLE parted (id int, day date, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
CREATE TABLE parted_old PARTITION OF parted FOR VALUES FROM (MINVALUE) TO ('2020-01-01');
CREATE TABLE parted_rest PARTITION OF parted DEFAULT;
CREATE INDEX ON parted (day);
CREATE TABLE child (id int PRIMARY KEY, day date, FOREIGN KEY (id, day) REFERENCES parted ON DELETE CASCADE);
CREATE TABLE typed (id serial PRIMARY KEY, name citext UNIQUE, moods mood[], p pair, at timestamptz, span interval,
    f float8, cash money, raw bytea, spot point, big text, t text, state varchar(9) CHECK (state IN ('a', 'b')));
CREATE TABLE no_binary_form (id int PRIMARY KEY, books isbn13[]);
CREATE TABLE "We;ird %s ""name"" {x}" ("a b" int PRIMARY KEY, "é%" text DEFAULT E'line\r\n\\restrict x\n');
CREATE TABLE no_columns ();
CREATE TABLE retyped (id int PRIMARY KEY, n numeric(10, 2) DEFAULT NULL);
ALTER TABLE retyped ALTER n TYPE numeric;
CREATE TABLE audit (id bigserial PRIMARY KEY, what text);
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
    $$ BEGIN INSERT INTO audit (what) VALUES (TG_OP); RETURN NULL; END $$;
CREATE TABLE guarded (id int PRIMARY KEY, who name DEFAULT current_user);
CREATE TRIGGER noted AFTER INSERT ON guarded FOR EACH ROW EXECUTE FUNCTION note();
ALTER TABLE guarded ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY own ON guarded USING (who = current_user);
CREATE VIEW recent AS SELECT msg FROM log;
CREATE SEQUENCE countdown INCREMENT -1 CACHE 5;
GRANT SELECT (msg) ON log TO pg_monitor;
REVOKE DELETE ON audit FROM app;
COMMENT ON TABLE log IS 'kept';
ALTER DEFAULT PRIVILEGES IN SCHEMA bucket_0000 GRANT SELECT ON TABLES TO pg_monitor;
"""

CHANGES = r"""
INSERT INTO log VALUES ('same'), ('same'), (NULL);
UPDATE log SET msg = 'edited' WHERE ctid = (SELECT max(ctid) FROM log WHERE msg = 'same');
INSERT INTO deferred VALUES ({n}, 1), ({n} + 1, 2); UPDATE deferred SET id = id + 1;
INSERT INTO only_unique VALUES ('{n}', '1'); UPDATE only_unique SET doc = '[{n}]';
INSERT INTO unidentified VALUES ({n}, '1'); UPDATE unidentified SET doc = '[{n}]';
INSERT INTO computed (n) VALUES ({n}); UPDATE computed SET n = n + 1;
INSERT INTO parted VALUES ({n}, '2019-01-01'), ({n} + 1, '2021-01-01'), ({n} + 2, '2019-01-01');
UPDATE parted SET day = '2022-02-02' WHERE id = {n} + 2;
INSERT INTO child VALUES ({n}, '2019-01-01'), ({n} + 1, '2021-01-01'); DELETE FROM parted WHERE id = {n};
INSERT INTO typed VALUES (DEFAULT, 'Name{n}', ARRAY['busy'::mood], ('calm', 'x'), now(), '1 day -2 hours',
    0.1::float8 + 0.2,
    1.5, '\x00ff', '(1,2)', (SELECT string_agg(md5(i::text), '') FROM generate_series(1, 999) i), '', 'a');
UPDATE typed SET state = 'b';
INSERT INTO no_binary_form VALUES ({n}, ARRAY['978-0-393-04002-9'::isbn13]);
INSERT INTO "We;ird %s ""name"" {{x}}" VALUES ({n});
INSERT INTO no_columns DEFAULT VALUES;
INSERT INTO guarded VALUES ({n});
SELECT nextval('countdown');
"""


IDENTITIES = """SELECT relname, relreplident FROM shardwright.relations(0)
    WHERE relkind = 'r' AND relreplident <> 'd'"""


def dump(fleet, shard):
    command = ["pg_dump", "--schema=bucket_0000", "--no-publications", "-d", fleet.conninfo(shard)]
    text = subprocess.check_output(
        ["env", "PGOPTIONS=-c timezone=UTC -c bytea_output=hex", *command], text=True
    )
    # A check's wording can change when it is restored.
    return sorted(
        line
        for line in text.splitlines()
        if not line.startswith(("\\", "--")) and "CHECK" not in line and " n numeric" not in line
    )


def test_every_kind_of_object_goes_there_and_back(make_fleet):
    fleet = make_fleet(buckets=1)
    fleet.query("main-1", "CREATE TYPE public.shift AS (oids int)")
    for shard in fleet.primaries:
        fleet.query(shard, SHARED)
    # The checksum must not care how either server prints values.
    odd = {
        "TimeZone": "Asia/Kolkata",
        "DateStyle": "SQL, DMY",
        "extra_float_digits": "-3",
        "bytea_output": "escape",
    }
    for name, value in odd.items():
        fleet.primaries["main-1"].set(name, value)
    fleet.in_buckets(KINDS)
    fleet.query("main-0", "GRANT USAGE ON SCHEMA bucket_0000 TO pg_monitor")
    fleet.in_buckets(CHANGES.format(n=100), user="app")
    steps = mover(fleet, [0], "main-1")
    for n, step in enumerate(["published", "slot-created", "streaming", "verified"], 2):
        run_until(steps, step)
        fleet.in_buckets(CHANGES.format(n=100 * n), user="app")
    before = dump(fleet, "main-0")
    finish(steps)
    assert dump(fleet, "main-1") == before
    assert fleet.query("main-1", "SELECT count(*) FROM bucket_0000.audit") == [(5,)]
    assert fleet.query(
        "main-1", "SELECT 1 FROM pg_stats WHERE (schemaname, tablename) = ('bucket_0000', 'parted')"
    )

    fleet.in_buckets(CHANGES.format(n=900), user="app")
    fleet.in_buckets("TRUNCATE log")
    before = dump(fleet, "main-1")
    move(fleet, [0], "main-0")
    assert dump(fleet, "main-0") == before
    close_way_back(fleet)
    assert_tidy(fleet)
    assert fleet.query("main-0", IDENTITIES) == [("unidentified", "n")]


@pytest.fixture(scope="module")
def idle_fleet(make_module_fleet):
    return make_module_fleet(buckets=2, owners=1)


@pytest.mark.parametrize(
    ("definition", "refusal"),
    [
        ("CREATE TABLE t (doc json)", r"bucket_0001.t has no usable key.*type json: add a primary key"),
        ("CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, p point[])", r"bucket_0001.t has no usable key"),
        ("CREATE UNLOGGED TABLE t (id int)", r"bucket_0001.t is unlogged.*SET LOGGED"),
        (
            "CREATE TABLE t (id int); CREATE MATERIALIZED VIEW m AS TABLE t",
            r"bucket_0001.m is a materialized view",
        ),
        (
            "CREATE TABLE t (blob oid); INSERT INTO t SELECT lo_create(0)",
            r"bucket_0001.t.blob may refer to large",
        ),
        ("CREATE TABLE t (r regclass)", r"bucket_0001.t.r has type regclass"),
        (
            "CREATE TABLE t (id int); CREATE VIEW public.v AS TABLE t",
            r"view public.v depends on bucket_0001.t",
        ),
        (
            "CREATE TABLE t (id int); CREATE TABLE public.heir () INHERITS (t)",
            r"public.heir depends on bucket_0001.t",
        ),
        (
            """CREATE TABLE t (id int);
            CREATE TRIGGER g BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
            ALTER TABLE t ENABLE ALWAYS TRIGGER g""",
            r"trigger g on bucket_0001.t would fire again",
        ),
        ("CREATE TYPE public.e AS ENUM ('a'); CREATE TABLE t (e e)", r"main-1 lacks enum public.e \('a'\)"),
    ],
)
def test_what_cannot_travel_is_refused_before_any_move(idle_fleet, definition, refusal):
    idle_fleet.in_buckets(definition, [1])
    try:
        with pytest.raises(Unmovable, match=refusal):
            Operator(idle_fleet).reconcile(2)
        assert idle_fleet.query("main-0", "SELECT id FROM shardwright.moves") == []
        assert_tidy(idle_fleet)
    finally:
        idle_fleet.in_buckets("DROP TABLE t CASCADE; DROP TYPE IF EXISTS e", [1])


CHANGES_OF_SCHEMA = [
    "ALTER TABLE bucket_0000.t ADD extra int",
    "ALTER TABLE bucket_0000.t ALTER id TYPE bigint",
    "ALTER TYPE public.e ADD VALUE 'b'",
    "CREATE TABLE bucket_0000.late AS SELECT 1",
    "CREATE TABLE bucket_0000.t2 PARTITION OF bucket_0000.t FOR VALUES IN (2)",
    "DROP TABLE bucket_0000.t1",
    "ALTER TABLE bucket_0000.t1 SET SCHEMA public",
    "CREATE INDEX CONCURRENTLY ON bucket_0000.t1 (id)",
    "GRANT TRUNCATE ON bucket_0000.t TO app",
    "CREATE TEMP VIEW peek AS TABLE bucket_0000.t",
]


def test_ddl_is_refused_from_the_copy_until_the_way_back_closes(make_fleet):
    fleet = make_fleet(buckets=2, owners=1)
    for shard in fleet.primaries:
        with fleet.connect(shard, "app_owner") as conn:
            conn.execute("CREATE TYPE public.e AS ENUM ('a')")
    fleet.in_buckets(
        """CREATE TABLE t (k int, id int, e e) PARTITION BY LIST (k);
        CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1)""",
        [0],
    )

    def assert_refused(shard):
        with fleet.connect(shard, "app_owner") as conn:
            for change in CHANGES_OF_SCHEMA:
                with pytest.raises(
                    psycopg.errors.ObjectInUse, match=r"while move \w+ keeps a copy of bucket 0"
                ):
                    conn.execute(change)
            conn.execute("CREATE TEMP TABLE scratch (id serial PRIMARY KEY); CREATE INDEX ON scratch (id)")
            conn.execute("CREATE TEMP VIEW glimpse AS TABLE scratch; DROP TABLE scratch CASCADE")
            with pytest.raises(psycopg.errors.ObjectInUse):
                conn.execute(CHANGES_OF_SCHEMA[0])

    steps = mover(fleet, [0], "main-1")
    run_until(steps, "slot-created")
    assert_refused("main-0")
    finish(steps)
    assert_refused("main-1")
    close_way_back(fleet)
    fleet.in_buckets(CHANGES_OF_SCHEMA[0], [0])


@pytest.mark.parametrize(
    ("shard", "change", "reason", "named"),
    [
        (
            "main-1",
            "UPDATE bucket_0000.t SET n = 1.00 WHERE id = 5",
            "ChecksumMismatch",
            "checksum of bucket_0000.t",
        ),
        (
            "main-1",
            "DELETE FROM bucket_0000.t WHERE id = 5",
            "ChecksumMismatch",
            "9 rows on main-0, 8 rows on main-1",
        ),
        ("main-0", "CREATE TABLE bucket_0000.sly ()", "ChecksumMismatch", "bucket_0000.sly"),
        ("main-1", "DROP INDEX bucket_0000.t_n_idx", "SchemaMismatch", "index bucket_0000.t_n_idx"),
        (
            "main-0",
            "ALTER TABLE bucket_0000.t ALTER n SET DEFAULT 2",
            "SchemaMismatch",
            "has changed on main-0",
        ),
    ],
)
def test_a_copy_that_differs_is_never_flipped_to_and_is_made_again(make_fleet, shard, change, reason, named):
    fleet = make_fleet(buckets=1)
    fleet.in_buckets(
        """CREATE TABLE t (id int PRIMARY KEY, n numeric DEFAULT 1.0); CREATE INDEX ON t (n);
        INSERT INTO t SELECT generate_series(1, 9)"""
    )
    steps = mover(fleet, [0], "main-1")
    run_until(steps, "streaming")
    fleet.query(shard, f"SET session_replication_role = replica; {change}")
    assert "retired" not in iter(steps.__next__, "failed")
    assert named in journal(fleet, reason)[0]
    run_until(steps, "rows-copied")
    before = dump(fleet, "main-0")
    finish(steps)
    assert dump(fleet, "main-1") == before


def test_a_stream_that_confuses_two_equal_rows_is_caught_at_the_flip(make_fleet):
    fleet = make_fleet(buckets=1)
    fleet.in_buckets("CREATE TABLE t (n numeric); INSERT INTO t VALUES (1.0), (1.00)")
    steps = mover(fleet, [0], "main-1")
    run_until(steps, "verified")
    fleet.in_buckets("DELETE FROM t WHERE n::text = '1.00'")
    assert "rows-copied" in list(steps)
    assert fleet.query("main-1", "SELECT n::text FROM bucket_0000.t") == [("1.0",)]


def test_large_rows_and_tables_in_pieces_arrive_whole(make_fleet):
    fleet = make_fleet(buckets=1, settings={"max_slot_wal_keep_size": "128MB"})
    fleet.in_buckets(
        """CREATE TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (2 * id) STORED, body text);
        INSERT INTO t (id, body) SELECT n, repeat(md5(n::text), CASE n % 5000 WHEN 0 THEN 30000 ELSE 30 END)
        FROM generate_series(1, 20000) n"""
    )
    before = fleet.query("main-0", summary := "SELECT count(*), sum(hashtext(body)) FROM bucket_0000.t")
    move(fleet, [0], "main-1")
    assert fleet.query("main-1", summary) == before
    assert fleet.query("main-1", "SELECT count(DISTINCT xmin::text) > 4 FROM bucket_0000.t") == [(True,)]
