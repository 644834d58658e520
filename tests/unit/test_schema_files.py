import pytest

from shardwright.keys import KeySpec
from shardwright.schema import Migration, Pending, SchemaError
from shardwright.schema.plan import Progress, find_pending, make_plan
from shardwright.schema.script import read_script

KEY = KeySpec("tenant_id")

CLEAN = """\
CREATE TYPE state AS ENUM ('New', 'two
lines');
CREATE TABLE orders (tenant_id bigint, id bigint, state state);
CREATE SEQUENCE ids OWNED BY orders.id;
ALTER TABLE orders ALTER id SET DEFAULT nextval('ids');
"""

PREAMBLE = """\
\\restrict 4fG7h
SET statement_timeout = 0;
SET transaction_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET default_tablespace = '';
SET default_table_access_method = heap;
SET search_path = "$user", public;
"""


def files(**texts):
    return [Migration(f"{name}.sql", text) for name, text in texts.items()]


def plan(migrations, progress=None):
    return make_plan(progress or Progress([], {}, {}), migrations, KEY)


def after(migrations, taken=None, recorded=None):
    """Two buckets that have taken these files; the second only as far as step `taken`."""
    steps = plan(migrations).new[:recorded]
    buckets = {0: ("main-0", len(steps)), 1: ("main-0", len(steps) if taken is None else taken)}
    return Progress(steps, {"main-0": len(steps)}, buckets)


def test_files_are_cut_into_steps_in_name_order():
    steps = plan(files(b="-- nothing yet", a=CLEAN + "DROP TYPE IF EXISTS old")).new
    assert [(s.number, s.file, s.scope, [t.line for t in s.statements], s.ends_file) for s in steps] == [
        (1, "a.sql", "public", [1], False),
        (2, "a.sql", "bucket", [3, 4, 5], False),
        (3, "a.sql", "public", [6], True),
        (4, "b.sql", "public", [], True),
    ]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(";\n"),
        CLEAN.replace("CREATE", "create").replace("orders", "Orders").replace("ids", "IDS"),
        CLEAN.replace("orders", '"orders"'),
        f"BEGIN; -- ünïcode\n{CLEAN}/* the; end */ COMMIT;",
        f"{PREAMBLE}{CLEAN}ALTER TABLE orders OWNER TO ada; ALTER TYPE state OWNER TO ada;\n\\unrestrict 4fG7h",
        CLEAN.replace("orders", "public.orders").replace("ids", "PUBLIC.ids"),
        CLEAN.replace("state AS", "public.state AS").replace("state state", 'state "public".state'),
    ],
)
def test_a_file_saved_another_way_is_no_edit(saved):
    assert find_pending(after(files(a=CLEAN)), files(a=saved)) == Pending(False, (), "a.sql")
    assert find_pending(after(files(a=saved)), files(a=CLEAN)) == Pending(False, (), "a.sql")


@pytest.mark.parametrize(
    ("written", "run"),
    [
        ("DROP TABLE public.a, PUBLIC.b", "DROP TABLE a, b"),
        ('DROP TABLE"public".a', "DROP TABLE a"),
        ("COMMENT ON COLUMN public.é.c IS 'public.é'", "COMMENT ON COLUMN é.c IS 'public.é'"),
        ("ALTER SEQUENCE public.s OWNED BY public.t.id", "ALTER SEQUENCE s OWNED BY t.id"),
        (
            "ALTER TABLE public.t ADD c public.money DEFAULT public.f('public.x')",
            "ALTER TABLE t ADD c public.money DEFAULT public.f('public.x')",
        ),
        (
            """ALTER TABLE t ADD c int DEFAULT nextval(('public."S"'::text)::regclass)""",
            """ALTER TABLE t ADD c int DEFAULT nextval(('"S"'::text)::regclass)""",
        ),
        ("COMMENT ON TABLE t IS '\n\\restrict x\n'", "COMMENT ON TABLE t IS '\n\\restrict x\n'"),
    ],
)
def test_public_is_dropped_only_from_names_of_relations(written, run):
    [(_, statement)] = read_script(Migration("a.sql", written))
    assert statement.sql == run


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ("CREATE VIEW v AS SELECT 1", "CREATE VIEW"),
        ("create materialized view v as select 1", "CREATE MATERIALIZED VIEW"),
        ("CREATE OR REPLACE FUNCTION f() RETURNS int LANGUAGE sql AS 'SELECT 1; SELECT 2'", "FUNCTION"),
        ("CREATE TRIGGER g BEFORE UPDATE ON t EXECUTE FUNCTION f()", "CREATE TRIGGER"),
        ("DROP TRIGGER shardwright_key ON t", "DROP TRIGGER"),
        ("ALTER TABLE t DISABLE TRIGGER ALL", "DISABLE TRIGGER"),
        ("ALTER TABLE t DROP CONSTRAINT shardwright_key", "row check"),
        ("ALTER TABLE t RENAME CONSTRAINT shardwright_key TO c", "row check"),
        ("CREATE TABLE u (tenant_id int CONSTRAINT shardwright_key CHECK (true))", "row check"),
        ("INSERT INTO t VALUES (1)", "INSERT"),
        ("SELECT setval('s', 5)", "SELECT"),
        ("COPY public.t (a) FROM stdin;\nO'Brien\n\\.", "COPY"),
        ("CREATE TABLE u AS SELECT 1", "CREATE TABLE AS"),
        ("DO $$ BEGIN END $$", "DO"),
        ("ROLLBACK", "ROLLBACK"),
        ("GRANT ALL ON t TO app", "GRANT"),
        ("SET ROLE postgres", "SET role"),
        ("SET search_path = audit", "audit"),
        ("\\connect other", "\\connect"),
        ("CREATE UNLOGGED TABLE u (tenant_id int)", 'UNLOGGED "u"'),
        ("CREATE TEMP TABLE u (tenant_id int)", 'TEMPORARY "u"'),
        ("ALTER TABLE t SET UNLOGGED", "SET UNLOGGED"),
        ("CREATE TABLE u (tenant_id int) PARTITION BY HASH (tenant_id)", 'Partitioned table "u"'),
        ("CREATE INDEX CONCURRENTLY ON t (a)", "CREATE INDEX CONCURRENTLY"),
        ("CREATE SCHEMA audit", "CREATE SCHEMA"),
        ("CREATE TABLE audit.u (tenant_id int)", 'Schema "audit"'),
        ("CREATE TYPE audit.e AS ENUM ()", 'Schema "audit"'),
        ("DROP TABLE IF EXISTS bucket_0001.t", 'Schema "bucket_0001"'),
        ("ALTER TABLE t SET SCHEMA public", "SET SCHEMA"),
        ("CREATE EXTENSION citext SCHEMA audit", 'Schema "audit"'),
        ("CREATE TYPE pair AS (a int)", "anything but an enum"),
        ("ALTER TABLE t DROP tenant_id CASCADE", "Dropping the key"),
        ("ALTER TABLE t RENAME tenant_id TO org", "Renaming the key"),
        ("ALTER TABLE t ALTER tenant_id TYPE bigint USING tenant_id + 64", "USING on the key"),
        ("CREATE TABEL u ()", 'syntax error at or near "TABEL"'),
        ("\0DROP TABLE t", "UTF-8"),
    ],
)
def test_what_is_not_covered_is_refused_by_name_and_line(statement, named):
    text = f"-- {'é' * 80}\nCREATE TABLE t (tenant_id int);\n/* next */\n{statement}\n;\n\n\n-- the end"
    with pytest.raises(SchemaError) as refused:
        plan(files(a=text))
    assert str(refused.value).startswith("a.sql, line 4: ")
    assert named in str(refused.value)
    assert not refused.value.transient


@pytest.mark.parametrize(
    ("now", "message"),
    [
        (files(b=CLEAN.replace("New", "new")), "b.sql, line 1: This was edited"),
        (files(b=CLEAN.replace("orders", '"Orders"')), "b.sql, line 3: This was edited"),
        (files(b=CLEAN + "DROP TABLE orders"), "b.sql, line 6: The file was edited"),
        (files(b=CLEAN.split("ALTER")[0]), "b.sql: This was edited"),
        (files(b=CLEAN + "oops"), "b.sql was edited"),
        (files(c=CLEAN), "b.sql has been applied, but is no longer"),
        (files(a="", b=CLEAN), "a.sql is new, but sorts before b.sql"),
        (files(b=CLEAN) * 2, "Two migrations are named b.sql"),
    ],
)
def test_history_cannot_be_rewritten(now, message):
    with pytest.raises(SchemaError, match=message):
        find_pending(after(files(b=CLEAN)), now)


def test_a_broken_new_file_does_not_hide_what_a_new_shard_needs():
    progress = after(files(a=CLEAN))
    grown = Progress(progress.steps, {"main-0": 2, "main-1": 0}, progress.buckets)
    assert find_pending(grown, files(a=CLEAN, b="oops")) == Pending(True, ("main-1",), "a.sql")


def test_the_part_of_a_file_that_has_not_begun_may_change():
    planned = plan(files(a=CLEAN.replace("ids", "numbers")), after(files(a=CLEAN), recorded=1))
    assert ([s.number for s in planned.kept], [s.number for s in planned.new]) == ([1], [2])
    assert not planned.withdrawn


def test_only_a_step_that_some_bucket_lacks_can_be_withdrawn():
    progress = after(files(a=CLEAN), taken=0)
    assert find_pending(progress, files(a=CLEAN)) == Pending(True, (), None)
    planned = plan(files(a=CLEAN.replace("ids", "numbers")), progress)
    assert ([s.number for s in planned.withdrawn], [s.number for s in planned.new]) == ([2], [3])
    with pytest.raises(SchemaError, match="Those after them may change"):
        plan(files(a=CLEAN.replace("New", "Old")), progress)


@pytest.mark.parametrize("mark", ["-- +goose {}", "-- +migrate {}", "--migrate:{}"])
def test_the_part_that_undoes_a_migration_is_not_run(mark):
    up, down = mark.format("Up"), mark.format("down")
    text = f"{down}\nDROP TABLE t;\n{up}\nCOMMENT ON TABLE t IS '\n{down}';\n{down}\nDELETE FROM t;"
    assert [statement.line for _, statement in read_script(Migration("1.sql", text))] == [4]


@pytest.mark.parametrize(
    ("name", "runs"), [("1.down.sql", False), ("U1__t.sql", False), ("1_slow_down.sql", True)]
)
def test_a_file_that_undoes_a_migration_is_not_run(name, runs):
    assert bool(read_script(Migration(name, "DROP TABLE t"))) == runs
