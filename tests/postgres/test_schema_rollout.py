"""Migrations that fail, are corrected, are killed, or meet other work."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import count

import pytest

from shardwright.schema import Migrated, Pending, SchemaError, migrate, pending, prepare_shards
from shardwright.schema.shard import ShardSession
from tests.support.schemas import apply, definitions, entered, in_bucket, in_each, numbered, scratch_databases
from tests.support.wait import until

USERS = "CREATE TYPE mood AS ENUM ('fine'); CREATE TABLE users (tenant_id bigint, email text, mood mood)"
UNIQUE = "ALTER TABLE users ADD age int;\nCREATE UNIQUE INDEX by_email ON users (tenant_id, email);"
ADD_USER = "INSERT INTO users VALUES ({key}, 'a')"


@pytest.fixture
def fleet(make_fleet):
    fleet = make_fleet()
    apply(fleet, USERS)
    in_each(fleet, ADD_USER)
    return fleet


def steps_taken(fleet):
    return [row.schema_steps for _, row in sorted(fleet.survey().map.owners.items())]


def fail_after_the_trial(fleet, monkeypatch, text, write=ADD_USER, bucket=3):
    """Has the application write an offending row between the trial and the real thing."""
    try_out = ShardSession.try_out

    def try_out_then_write(shard, steps):
        complete = try_out(shard, steps)
        if shard.name == fleet.layout[bucket]:
            in_bucket(fleet, bucket, write)
        return complete

    with monkeypatch.context() as patch, pytest.raises(SchemaError, match=f"in bucket {bucket} of main-1"):
        patch.setattr(ShardSession, "try_out", try_out_then_write)
        apply(fleet, USERS, text)


def test_a_file_that_one_buckets_data_breaks_reaches_no_bucket(fleet):
    in_bucket(fleet, 3, ADD_USER)
    before = definitions(fleet)
    with pytest.raises(
        SchemaError, match=r"3.sql, line 2, tried on bucket 3 of main-1: .*duplicated"
    ) as failed:
        apply(fleet, USERS, "", UNIQUE)
    assert not failed.value.transient
    assert failed.value.done.applied == ("2.sql",)
    assert definitions(fleet) == before
    assert apply(fleet, USERS, "", "ALTER TABLE users ADD age text").applied == ("3.sql",)


def test_the_enum_of_a_file_that_failed_on_data_can_still_be_corrected(fleet):
    text = "CREATE TYPE letter AS ENUM ({}); ALTER TABLE users ALTER email TYPE letter USING email::letter"
    with pytest.raises(SchemaError, match="invalid input value for enum"):
        apply(fleet, USERS, text.format("'b'"))
    assert apply(fleet, USERS, text.format("'a', 'b'")).applied == ("2.sql",)


def test_what_follows_a_new_enum_value_is_tried_too(fleet):
    with pytest.raises(SchemaError, match="tried on bucket"):
        apply(
            fleet,
            USERS,
            "ALTER TYPE mood ADD VALUE 'odd'; ALTER TABLE users ADD CHECK (mood IS NOT DISTINCT FROM 'odd')",
        )
    assert apply(fleet, USERS, "ALTER TYPE mood ADD VALUE 'odd'").applied == ("2.sql",)


def test_a_half_applied_file_goes_on_once_the_data_is_fixed(fleet, monkeypatch):
    fail_after_the_trial(fleet, monkeypatch, UNIQUE)
    assert steps_taken(fleet) == [3, 3, 3, 2]
    assert pending(fleet.conninfos, numbered(USERS, UNIQUE)) == Pending(True, (), "1.sql")
    in_bucket(fleet, 3, "DELETE FROM users")
    assert apply(fleet, USERS, UNIQUE).applied == ("2.sql",)
    assert "CREATE UNIQUE INDEX by_email" in definitions(fleet)


def test_a_half_applied_file_can_be_corrected_again_and_again(fleet, monkeypatch):
    fail_after_the_trial(fleet, monkeypatch, UNIQUE)
    with pytest.raises(SchemaError, match=r"differ in column users\.age"):
        apply(fleet, USERS, "ALTER TABLE users ADD age text")
    second = "ALTER TABLE users ADD age int, ALTER email SET NOT NULL, ADD CHECK (email <> 'b')"
    fail_after_the_trial(fleet, monkeypatch, second, "INSERT INTO users VALUES ({key}, 'b')", bucket=1)
    assert steps_taken(fleet) == [4, 3, 4, 2]
    in_bucket(fleet, 0, "UPDATE users SET age = 40")

    third = UNIQUE.replace("UNIQUE ", "") + "ALTER TABLE users ALTER mood SET DEFAULT 'fine'"
    assert apply(fleet, USERS, third).applied == ("2.sql",)
    dump = definitions(fleet)
    assert "CREATE INDEX by_email" in dump
    assert "users_email_check" not in dump
    assert in_bucket(fleet, 0, "SELECT age FROM users") == [(40,)]
    assert apply(fleet, USERS, third, "DROP INDEX by_email").applied == ("3.sql",)


def test_a_half_applied_file_can_be_taken_away(fleet, monkeypatch):
    before = definitions(fleet)
    fail_after_the_trial(fleet, monkeypatch, "ALTER TABLE users ADD UNIQUE (tenant_id, email)")
    assert apply(fleet, USERS) == Migrated()
    assert definitions(fleet) == before
    assert pending(fleet.conninfos, numbered(USERS)) == Pending(False, (), "1.sql")


def test_a_held_table_is_a_passing_failure(fleet):
    with entered(fleet, 2) as conn:
        conn.execute("SELECT FROM users")
        with pytest.raises(SchemaError, match=r"bucket 2 of main-0: .*lock timeout") as failed:
            apply(fleet, USERS, UNIQUE)
    assert failed.value.transient
    assert apply(fleet, USERS, UNIQUE).applied == ("2.sql",)


@contextmanager
def linked(fleet, bucket):
    shard, link = fleet.layout[bucket], "0" * 12
    fleet.query(shard, "INSERT INTO shardwright.links VALUES (%s, 'm', 'x', true, 'streaming', 1)", [link])
    fleet.query(shard, "UPDATE shardwright.buckets SET link = %s WHERE id = %s", [link, bucket])
    yield
    fleet.query(shard, "UPDATE shardwright.buckets SET link = NULL; DELETE FROM shardwright.links")


def test_a_new_shard_gets_its_types_while_migrations_wait_for_a_move(fleet):
    with linked(fleet, 1):
        with pytest.raises(SchemaError, match="main-1 takes part in a move") as failed:
            apply(fleet, USERS, UNIQUE)
        assert failed.value.transient
        assert steps_taken(fleet) == [2] * 4
        fleet.grow(3)
        assert pending(fleet.conninfos, numbered(USERS, "broken")).shards == ("main-2",)
        prepare_shards(fleet.conninfos)
        assert fleet.query("main-2", "SELECT 'fine'::public.mood") == [("fine",)]
        assert pending(fleet.conninfos, numbered(USERS)) == Pending(False, (), "1.sql")
    assert apply(fleet, USERS, UNIQUE).applied == ("2.sql",)


@pytest.mark.parametrize("text", [UNIQUE, "ALTER TYPE mood ADD VALUE 'odd'"])
def test_a_move_that_begins_under_a_migration_only_delays_it(fleet, monkeypatch, text):
    record = ShardSession.record
    with ExitStack() as move, monkeypatch.context() as patch:

        def link_then_record(shard, step, previous=0):
            if shard.name == "main-1":
                move.enter_context(linked(fleet, 1))
            record(shard, step, previous)

        patch.setattr(ShardSession, "record", link_then_record)
        with pytest.raises(SchemaError, match="move") as failed:
            apply(fleet, USERS, text)
    assert failed.value.transient
    assert pending(fleet.conninfos, numbered(USERS, text)).applied == "1.sql"
    assert apply(fleet, USERS, text).applied == ("2.sql",)
    assert definitions(fleet)


def test_nothing_is_applied_unless_every_bucket_is_in_sight(fleet):
    conninfos = fleet.conninfos
    fleet.primaries["main-1"].stop()
    for seen in (conninfos, {"main-0": conninfos["main-0"]}):
        with pytest.raises(SchemaError) as failed:
            migrate(seen, numbered(USERS, UNIQUE))
        assert failed.value.transient
    assert fleet.query("main-0", "SELECT max(number) FROM shardwright.steps") == [(2,)]


def test_two_runs_at_once_apply_everything_once(make_fleet):
    fleet = make_fleet(buckets=64)
    texts = (
        USERS,
        UNIQUE,
        "ALTER TYPE mood ADD VALUE 'odd'; CREATE INDEX ON users (mood) WHERE mood = 'odd'",
    )

    def run():
        try:
            return apply(fleet, *texts)
        except SchemaError as error:
            assert error.transient, error
            return None

    with ThreadPoolExecutor(2) as pool:
        for running in [pool.submit(until, run) for _ in range(2)]:
            running.result()
    assert steps_taken(fleet) == [5] * 64
    for shard in fleet.primaries:
        assert fleet.query(shard, "SELECT count(*) FROM pg_indexes WHERE tablename = 'users'") == [(64,)]


DIES = """
import itertools, json, os, sys
import psycopg
from shardwright.schema import Migration, migrate

conninfos, files, limit = json.load(sys.stdin)
execute, changes = psycopg.Connection.execute, itertools.count(1)

def execute_then_die(conn, query, *args, **options):
    cursor = execute(conn, query, *args, **options)
    if cursor.statusmessage in ("ALTER TABLE", "ALTER TYPE", "INSERT 0 1") and next(changes) == limit:
        os._exit(9)
    return cursor

psycopg.Connection.execute = execute_then_die
migrate(conninfos, [Migration(*file) for file in files])
"""


def test_a_run_that_is_killed_again_and_again_still_ends_well(fleet):
    texts = (
        USERS,
        "ALTER TABLE users ADD a int; ALTER TYPE mood ADD VALUE 'odd'; ALTER TABLE users ADD b int",
    )
    files = [(migration.name, migration.text) for migration in numbered(*texts)]
    seen = set()
    for limit in count(3, 3):
        order = json.dumps([fleet.conninfos, files, limit])
        status = subprocess.run([sys.executable, "-c", DIES], input=order, text=True).returncode
        until(
            lambda: (
                not fleet.query(
                    "main-0", "SELECT FROM pg_stat_activity WHERE application_name ~ '^shardwright'"
                )
            )
        )
        if status == 0:
            break
        assert status == 9
        seen.add((tuple(steps_taken(fleet)), bool(scratch_databases(fleet))))
    assert any(litter for _, litter in seen), "no kill came in rehearsal"
    assert any(set(taken) != {2} for taken, _ in seen), "no kill came part of the way"
    assert "a integer, b integer" in definitions(fleet)
    assert pending(fleet.conninfos, numbered(*texts)) == Pending(False, (), "2.sql")
    assert not scratch_databases(fleet)
