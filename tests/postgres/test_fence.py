"""However a client reaches the old copy, PostgreSQL refuses it."""

import psycopg
import pytest

from shardwright.ledger.errors import MOVED
from tests.support.resharding import finish, move, mover, run_until, wait_for_blocker
from tests.support.wait import Background, until

DENIED = psycopg.errors.InsufficientPrivilege


@pytest.fixture
def fleet(make_fleet):
    fleet = make_fleet(buckets=2, owners=1)
    fleet.in_buckets(
        "CREATE TABLE notes (id bigserial PRIMARY KEY, body text); INSERT INTO notes (body) VALUES ('a')"
    )
    return fleet


def bodies(fleet, shard):
    return [body for (body,) in fleet.query(shard, "SELECT body FROM bucket_0000.notes ORDER BY id")]


def waits_for_a_lock(fleet, shard, conn):
    until(
        lambda: fleet.query(
            shard, "SELECT 1 FROM pg_locks WHERE pid = %s AND NOT granted", [conn.info.backend_pid]
        )
    )


@pytest.mark.parametrize("role", ["app", "app_owner"])
def test_a_direct_connection_can_neither_read_nor_write_a_moved_bucket(fleet, role):
    [(sequence,)] = fleet.query("main-0", "SELECT 'bucket_0000.notes_id_seq'::regclass::oid")
    statements = [
        "SELECT * FROM bucket_0000.notes",
        "INSERT INTO bucket_0000.notes (body) VALUES ('b')",
        "UPDATE bucket_0000.notes SET body = body",
        f"SELECT nextval({sequence})",
    ]
    with fleet.connect("main-0", role) as conn:
        for statement in statements:
            conn.execute(statement, prepare=True)
        move(fleet, [0], "main-1")
        for statement in [
            *statements,
            "TRUNCATE bucket_0000.notes",
            "GRANT USAGE ON SCHEMA bucket_0000 TO app",
        ]:
            with pytest.raises(DENIED):
                conn.execute(statement, prepare=True)
        with pytest.raises(DENIED), conn.cursor().copy("COPY bucket_0000.notes TO STDOUT"):
            pass
        conn.execute("SET search_path = bucket_0000")
        with pytest.raises(psycopg.errors.UndefinedTable):
            conn.execute("SELECT * FROM notes")
        assert conn.execute("SELECT count(*) FROM bucket_0001.notes").fetchone() == (1,)
    with fleet.connect("main-1", role) as conn:
        conn.execute(statements[1])
    assert fleet.query("main-1", "SELECT id FROM bucket_0000.notes ORDER BY id") == [(1,), (2,), (4,)]


def test_the_new_copy_is_shut_until_it_is_active(fleet):
    steps = mover(fleet, [0], "main-1")
    with fleet.connect("main-1") as conn:
        for step in ("tables-created", "indexed", "verified", "ready", "retired"):
            run_until(steps, step)
            with pytest.raises(DENIED):
                conn.execute("SELECT * FROM bucket_0000.notes")
        finish(steps)
        assert conn.execute("SELECT body FROM bucket_0000.notes").fetchall() == [("a",)]


@pytest.mark.parametrize(("role", "gated"), [("app", True), ("app", False), ("app_owner", False)])
def test_a_transaction_left_open_holds_off_the_flip_and_its_row_arrives(fleet, role, gated):
    steps = mover(fleet, [0], "main-1")
    run_until(steps, "verified")
    with fleet.connect("main-0", role, autocommit=False) as conn:
        if gated:
            conn.execute("SELECT shardwright.enter(0)")
        conn.execute("INSERT INTO bucket_0000.notes (body) VALUES ('late')")
        flipping = Background(lambda: finish(steps))
        wait_for_blocker(fleet, f"waits for pid {conn.info.backend_pid} ({role}), open for")
        assert fleet.layout[0] == "main-0"
    assert flipping.outcome() is None
    assert fleet.layout[0] == "main-1"
    assert bodies(fleet, "main-1") == ["a", "late"]


@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
def test_a_client_that_waits_at_the_gate_is_told_moved(fleet, level):
    steps = mover(fleet, [0], "main-1")
    with fleet.connect("main-0") as conn:
        run_until(steps, "source-shut")
        waiting = Background(
            lambda: conn.execute(f"BEGIN ISOLATION LEVEL {level}; SELECT shardwright.enter(0)")
        )
        waits_for_a_lock(fleet, "main-0", conn)
        finish(steps)
        assert waiting.outcome().sqlstate == MOVED


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT * FROM bucket_0000.notes",
        "DELETE FROM bucket_0000.notes",
        "SELECT nextval('bucket_0000.notes_id_seq')",
    ],
)
def test_a_prepared_statement_that_waits_out_the_flip_is_refused(fleet, statement):
    steps = mover(fleet, [0], "main-1")
    with fleet.connect("main-0") as conn:
        with conn.transaction(force_rollback=True):
            conn.execute(f"PREPARE old AS {statement}; EXECUTE old")
        run_until(steps, "source-shut")
        waiting = Background(lambda: conn.execute("EXECUTE old"))
        waits_for_a_lock(fleet, "main-0", conn)
        finish(steps)
        assert isinstance(waiting.outcome(), DENIED)


def test_other_buckets_go_on_while_one_is_shut(fleet):
    steps = mover(fleet, [0, 1], "main-1")
    with fleet.connect("main-0") as conn:
        run_until(steps, "drained")
        conn.execute(
            "SET lock_timeout = 1; SELECT shardwright.enter(1); INSERT INTO notes (body) VALUES ('b')"
        )
    finish(steps)
    assert fleet.query("main-1", "SELECT count(*) FROM bucket_0001.notes") == [(2,)]


def test_a_client_cannot_activate_a_bucket_that_its_source_still_owns(fleet):
    steps = mover(fleet, [0], "main-1")
    with fleet.connect("main-0") as source, fleet.connect("main-1") as target:
        run_until(steps, "ready")
        assert source.execute("SELECT shardwright.handover_token(0, 2, 'main-1')").fetchone() == (None,)
        for guess in ("NULL", "gen_random_uuid()"):
            assert target.execute(f"SELECT shardwright.activate(0, 2, {guess})").fetchone() == (False,)
    finish(steps)
