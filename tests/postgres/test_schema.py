"""What migrations leave in the buckets."""

import uuid

import psycopg
import pytest
from psycopg import errors

from shardwright.keys import KeySpec
from shardwright.ledger.founding import ID_BLOCK
from shardwright.schema import Migrated, Pending, SchemaError, pending
from tests.support.schemas import (
    apply,
    definitions,
    entered,
    in_bucket,
    in_each,
    numbered,
    pg_dump,
    scratch_databases,
)
from tests.support.servers import conninfo

SHOP = """
CREATE EXTENSION citext;
CREATE EXTENSION pg_trgm;
CREATE TYPE state AS ENUM ('new', 'paid');
CREATE TABLE customers (
    tenant_id integer NOT NULL,
    id bigserial PRIMARY KEY,
    email citext,
    name text DEFAULT '100% {sure}; public.x',
    UNIQUE (tenant_id, email)
);
CREATE TABLE "Orders" (
    tenant_id bigint,
    id bigint GENERATED ALWAYS AS IDENTITY,
    customer_id bigint REFERENCES customers,
    line serial,
    state state DEFAULT 'new'
);
CREATE INDEX by_name ON customers USING gin (name gin_trgm_ops);
COMMENT ON COLUMN customers.name IS 'As on the invoice';
"""


@pytest.fixture(scope="module")
def shop(make_module_fleet):
    """For tests that leave its schema as it is."""
    fleet = make_module_fleet()
    assert apply(fleet, SHOP) == Migrated(("1.sql",), ())
    return fleet


def test_every_bucket_gets_the_tables_and_every_shard_the_types(shop):
    assert 'ALTER TABLE "Orders" OWNER TO app_owner' in definitions(shop)
    rows = in_each(shop, 'INSERT INTO "Orders" (tenant_id) VALUES ({key}) RETURNING id, line, state')
    assert rows == [[(bucket * ID_BLOCK + 1, 1, "new")] for bucket in range(4)]
    for shard in shop.primaries:
        assert shop.query(shard, "SELECT typowner::regrole::text FROM pg_type WHERE typname = 'state'") == [
            ("app_owner",)
        ]
    assert pending(shop.conninfos, numbered(SHOP)) == Pending(False, (), "1.sql")
    assert apply(shop, "\ufeff" + SHOP.replace("\n", "\r\n")) == Migrated()
    assert not scratch_databases(shop)


@pytest.mark.parametrize("key", ["foreign", "NULL"])
def test_a_row_of_another_bucket_is_refused(shop, key):
    with pytest.raises(errors.CheckViolation):
        in_bucket(shop, 1, f'INSERT INTO "Orders" VALUES ({shop.keys_in(3)[0] if key == "foreign" else key})')


def test_a_key_cannot_change_even_through_a_before_trigger(shop):
    key, neighbour = shop.keys_in(1, 2)
    with entered(shop, 1, "app_owner") as conn, conn.transaction(force_rollback=True):
        conn.execute(f"INSERT INTO customers VALUES ({key}); UPDATE customers SET tenant_id = tenant_id")
        with pytest.raises(errors.CheckViolation, match="cannot change"), conn.transaction():
            conn.execute(f"UPDATE customers SET tenant_id = {neighbour}")
        conn.execute(f"""
            CREATE FUNCTION swap() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN NEW.tenant_id := {neighbour}; RETURN NEW; END';
            CREATE TRIGGER zzz BEFORE UPDATE ON customers FOR EACH ROW EXECUTE FUNCTION swap()""")
        with pytest.raises(errors.CheckViolation, match="cannot change"):
            conn.execute("UPDATE customers SET name = 'x'")


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("CREATE TABLE countries (code text)", 'line 2: Table "countries" has no key column "tenant_id"'),
        ("CREATE TABLE t (tenant_id text)", 'line 2: The key column "tenant_id" of table "t" is text'),
        ("ALTER TABLE customers ALTER tenant_id TYPE numeric", "line 2: The key column .* cannot take"),
        ("CREATE TABLE t (tenant_id int,\n a txet)", 'line 3, in rehearsal: type "txet" does not exist'),
        ("CREATE TABLE t (tenant_id int, c int REFERENCES customers)", 'line 2: Column "c" .* too narrow'),
        ("CREATE SEQUENCE s; ALTER TABLE customers ADD n int DEFAULT nextval('s')", "too narrow"),
        ("CREATE SEQUENCE s INCREMENT -1", 'sequence "s" must count upwards'),
        ("CREATE SEQUENCE s START 1000000000000", 'sequence "s" must count upwards, from below 68719476736'),
        ("CREATE TABLE state (tenant_id int)", "has the name of a type"),
        ("CREATE EXTENSION missing", "line 2, in rehearsal: .*missing"),
    ],
)
def test_rehearsal_refuses_before_anything_has_changed(shop, statement, message):
    with pytest.raises(SchemaError, match=message) as refused:
        apply(
            shop, SHOP, "CREATE TYPE harmless AS ENUM ()", f"CREATE TABLE fine (tenant_id int);\n{statement}"
        )
    assert str(refused.value).startswith("3.sql")
    assert not refused.value.transient
    assert pending(shop.conninfos, numbered(SHOP)) == Pending(False, (), "1.sql")
    assert not scratch_databases(shop)


def test_pg_dump_output_gives_the_same_buckets(shop, make_fleet):
    fleet = make_fleet(shards=1, buckets=2)
    server = fleet.primaries["main-0"]
    server.query("CREATE DATABASE ordinary")
    ordinary = conninfo(server.port, dbname="ordinary")
    with psycopg.connect(ordinary) as conn:
        conn.execute(SHOP)
    assert apply(fleet, pg_dump(ordinary)) == Migrated(("1.sql",), ())
    assert sorted(definitions(fleet).replace(",", "").split()) == sorted(
        definitions(shop).replace(",", "").split()
    )
    assert not fleet.query("main-0", "SELECT FROM pg_class WHERE relnamespace = 'public'::regnamespace")


def test_a_schema_evolves_under_its_rows(make_fleet):
    fleet = make_fleet()
    apply(fleet, SHOP)
    in_each(fleet, 'INSERT INTO customers VALUES ({key}); INSERT INTO "Orders" VALUES ({key})')
    result = apply(
        fleet,
        SHOP,
        """BEGIN;
        ALTER TYPE state ADD VALUE 'held';
        ALTER TABLE "Orders" ALTER state SET DEFAULT 'held';
        ALTER TABLE "Orders" RENAME TO orders;
        CREATE TABLE notes (org smallint);
        COMMIT;""",
        """ALTER TYPE state RENAME TO old_state;
        CREATE TYPE state AS ENUM ('new', 'held');
        ALTER TABLE orders ALTER state DROP DEFAULT, ALTER state TYPE state USING state::text::state;
        DROP TYPE old_state;
        ALTER TABLE notes RENAME org TO tenant_id;
        ALTER TABLE customers ALTER tenant_id TYPE bigint USING tenant_id::bigint;
        CREATE TABLE archive (LIKE customers INCLUDING ALL);
        DROP INDEX by_name;""",
    )
    assert result == Migrated(("2.sql", "3.sql"), ())
    assert in_each(fleet, "SELECT state FROM orders") == [[("new",)]] * 4
    dump = definitions(fleet)
    assert dump.count("CREATE TRIGGER shardwright_key") == dump.count("shardwright_key CHECK") == 4


def test_ids_stay_in_the_block_as_columns_are_added_and_sequences_altered(make_fleet):
    fleet = make_fleet()
    texts = ["CREATE TABLE t (tenant_id int, id bigserial, small int GENERATED ALWAYS AS IDENTITY)"]

    def offsets_after(change, columns):
        """In a new row, and from the start of the block; alike in every bucket."""
        texts.append(change)
        apply(fleet, *texts)
        rows = in_each(fleet, f"INSERT INTO t VALUES ({{key}}) RETURNING {columns}")
        [offsets] = {tuple(value - bucket * ID_BLOCK for value in row) for bucket, [row] in enumerate(rows)}
        return offsets

    assert offsets_after("", "id") == (1,)
    added = """CREATE SEQUENCE s START 500;
        ALTER TABLE t ADD a bigserial UNIQUE, ADD b bigint GENERATED ALWAYS AS IDENTITY,
            ADD c bigint DEFAULT nextval('s')"""
    assert offsets_after(added, "id, a, b, c") == (2, 2, 2, 501)
    first_rows = in_each(fleet, "SELECT a, b, c - 499 FROM t ORDER BY id LIMIT 1")
    assert first_rows == [[(bucket * ID_BLOCK + 1,) * 3] for bucket in range(4)]
    altered = """ALTER SEQUENCE t_id_seq NO MINVALUE NO MAXVALUE CYCLE; ALTER SEQUENCE s RESTART 9000;
        ALTER TABLE t ALTER b RESTART WITH 70, ALTER small TYPE bigint"""
    assert offsets_after(altered, "id, c, b, small") == (3, 9000, 70, 3)
    in_bucket(fleet, 2, f"SELECT setval('t_id_seq', {3 * ID_BLOCK})", "app_owner")
    with pytest.raises(errors.SequenceGeneratorLimitExceeded):
        in_bucket(fleet, 2, "INSERT INTO t VALUES ({key})")


def test_what_one_bucket_cannot_enforce_is_accepted_with_a_warning_once(make_fleet):
    fleet = make_fleet(shards=1, buckets=2)
    text = """CREATE TABLE users (tenant_id int, id bigserial PRIMARY KEY, nick text, UNIQUE (nick, tenant_id));
        ALTER TABLE users ADD email text UNIQUE;
        CREATE TABLE posts (tenant_id int, id serial PRIMARY KEY, author bigint REFERENCES users);
        ALTER TABLE posts ADD email text REFERENCES users (email);
        CREATE UNIQUE INDEX covering ON users (lower(nick)) INCLUDE (tenant_id);
        CREATE TABLE rooms (tenant_id bigserial, during tsrange, EXCLUDE USING gist (during WITH &&));"""
    assert [warning.split(" of table")[0] for warning in apply(fleet, text).warnings] == [
        '1.sql, line 2: Unique index "users_email_key"',
        '1.sql, line 3: Primary key "posts_pkey"',
        '1.sql, line 4: Foreign key "posts_email_fkey"',
        '1.sql, line 5: Unique index "covering"',
        '1.sql, line 6: Exclusion constraint "rooms_during_excl"',
        "1.sql, line 6: The key column",
    ]
    assert apply(fleet, text, "ALTER TABLE users ADD age int") == Migrated(("2.sql",), ())


@pytest.mark.parametrize(
    ("key_type", "column_type", "key"), [("text", "varchar(9)", "Åse"), ("uuid", "uuid", uuid.UUID(int=7))]
)
def test_text_and_uuid_keys_are_checked_too(make_fleet, key_type, column_type, key):
    fleet = make_fleet(shards=1, buckets=2, key=KeySpec("Org %", key_type))
    apply(fleet, f'CREATE TABLE t ("Org %" {column_type})')
    bucket = fleet.survey().map.bucket_of(key)
    in_bucket(fleet, bucket, f"INSERT INTO t VALUES ('{key}')")
    with pytest.raises(errors.CheckViolation):
        in_bucket(fleet, 1 - bucket, f"INSERT INTO t VALUES ('{key}')")
