"""What a block of the smart client sees, and what it is told about how it ended."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg.rows import dict_row

from shardwright import (
    AsyncCluster,
    CommitUnknownError,
    ConfigurationError,
    ConnectionLostError,
    InvalidKeyError,
    RolledBackError,
    TransactionEndedError,
    UnavailableError,
)
from tests.support.clients import clients, one, port_of
from tests.support.wait import until

SCHEMA = """
CREATE TABLE notes (tenant_id bigint, body text UNIQUE DEFERRABLE INITIALLY DEFERRED);
CREATE FUNCTION at_commit() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.body = 'slow commit' THEN PERFORM pg_sleep(60); END IF;
    IF NEW.body = 'open outcome' THEN RAISE statement_completion_unknown; END IF;
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON notes INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION at_commit();
"""
ADD = "INSERT INTO notes VALUES (1, %s)"
BODIES = "SELECT array(SELECT body FROM notes ORDER BY 1)"


@pytest.fixture(scope="module")
def shared_fleet(make_module_fleet):
    fleet = make_module_fleet(shards=2, buckets=4)
    fleet.in_buckets(SCHEMA)
    return fleet


@pytest.fixture
def fleet(shared_fleet):
    shared_fleet.in_buckets("DELETE FROM notes")
    return shared_fleet


@pytest.fixture(params=["sync", "async"])
def connect(request, fleet):
    with clients(request.param) as connect:
        yield lambda **options: connect(fleet.uri, **options)


@pytest.fixture
def client(connect):
    """With one connection to each shard, which buckets 0 and 2 therefore share."""
    return connect(max_size=1)


def backend_waiting_on(fleet, event):
    query = "SELECT pid FROM pg_stat_activity WHERE wait_event = %s AND usename = 'app'"
    return until(lambda: fleet.query("main-0", query, [event]), event)[0][0]


def terminate(fleet, pid):
    assert fleet.query("main-0", "SELECT pg_terminate_backend(%s, 10000)", [pid]) == [(True,)]


def add(client, body, before="SELECT"):
    with client.transaction(bucket=0) as conn:
        conn.execute(before)
        conn.execute(ADD, [body])


def test_a_key_goes_to_its_bucket_on_its_shard(fleet, client):
    for bucket, shard in fleet.layout.items():
        [key] = fleet.keys_in(bucket)
        assert client.bucket_of(key) == bucket
        assert one(client, "SELECT current_schema()", key=str(key)) == f"bucket_000{bucket}"
        assert port_of(client, key=key) == fleet.primaries[shard].port


@pytest.mark.parametrize(
    "where",
    [{}, {"key": 1, "bucket": 1}, {"key": "x"}, {"key": 1.0}, {"bucket": "1"}, {"bucket": -1}, {"bucket": 4}],
)
def test_what_names_no_bucket_is_refused(client, where):
    with pytest.raises(InvalidKeyError) as caught:
        port_of(client, **where)
    assert not caught.value.retry_safe


def test_isolation_and_read_only_hold_for_one_transaction(client):
    mode = (
        "SELECT current_setting('transaction_isolation') || ' ' || current_setting('transaction_read_only')"
    )
    serializable = psycopg.IsolationLevel.SERIALIZABLE
    assert one(client, mode, bucket=0, isolation_level=serializable, read_only=True) == "serializable on"
    assert one(client, mode, bucket=0, isolation_level="repeatable read") == "repeatable read off"
    assert one(client, mode, bucket=0) == "read committed off"
    with pytest.raises(ConfigurationError, match="isolation_level"):
        one(client, mode, bucket=0, isolation_level="snapshot")


def test_options_reach_every_shard(connect):
    client = connect(application_name="shop's app", options="-c work_mem=7MB", row_factory=dict_row)
    query = "SELECT current_setting('application_name') AS name, current_setting('work_mem') AS memory"
    for bucket in (0, 1, 0):
        with client.transaction(bucket=bucket) as conn:
            assert conn.execute(query).fetchone() == {"name": "shop's app", "memory": "7MB"}


def test_a_block_that_raises_is_rolled_back(client):
    with pytest.raises(psycopg.errors.DivisionByZero), client.transaction(bucket=0) as conn:
        conn.execute(ADD, ["error"])
        conn.execute("SELECT 1 / 0")
    with client.transaction(bucket=0) as conn:
        conn.execute(ADD, ["rollback"])
        raise psycopg.Rollback
    assert one(client, BODIES, bucket=0) == []


def test_a_swallowed_error_does_not_pass_for_a_commit(client):
    with pytest.raises(RolledBackError, match="a statement failed"), client.transaction(bucket=0) as conn:
        conn.execute(ADD, ["lost"])
        with pytest.raises(psycopg.DataError):
            conn.execute("SELECT 1 / 0")
    with client.transaction(bucket=0) as conn:
        with pytest.raises(psycopg.DataError), conn.transaction():
            conn.execute("SELECT 1 / 0")
        conn.execute(ADD, ["kept"])
    assert one(client, BODIES, bucket=0) == ["kept"]


def test_closing_the_connection_does_not_pass_for_a_commit(client):
    with pytest.raises(RolledBackError, match="closed its connection"), client.transaction(bucket=0) as conn:
        conn.execute(ADD, ["lost"])
        conn.close()
    assert one(client, BODIES, bucket=0) == []


@pytest.mark.parametrize("method", ["commit", "rollback"])
def test_the_connection_refuses_to_end_the_transaction(client, method):
    with (
        pytest.raises(psycopg.ProgrammingError, match="leave the bucket"),
        client.transaction(bucket=0) as conn,
    ):
        conn.execute(ADD, ["early"])
        getattr(conn, method)()
    assert one(client, BODIES, bucket=0) == []


def test_nothing_runs_outside_the_gate(client):
    qualified = "INSERT INTO bucket_0000.notes VALUES (1, 'outside')"
    with pytest.raises(TransactionEndedError, match="block's own SQL"), client.transaction(bucket=0) as conn:
        cursor = conn.execute("COMMIT")
        with pytest.raises(TransactionEndedError):
            cursor.execute(qualified)
        with pytest.raises(TransactionEndedError), conn.transaction():
            cursor.execute(qualified)
    with pytest.raises(TransactionEndedError) as caught:
        conn.execute(qualified)
    assert not caught.value.retry_safe
    assert one(client, BODIES, bucket=0) == []


@pytest.mark.parametrize(
    "leftover",
    [
        "SET search_path = bucket_0000",
        "SELECT set_config('search_path', 'bucket_0000', false)",
        "CREATE TEMP TABLE notes AS SELECT * FROM notes",
        "SET default_transaction_read_only = on; SET app.tenant = '1'",
        "DECLARE held CURSOR WITH HOLD FOR SELECT * FROM notes",
        "PREPARE mine AS SELECT * FROM bucket_0000.notes",
        "SELECT pg_advisory_lock(1); LISTEN news; RESET ALL",
    ],
)
def test_a_session_carries_nothing_from_one_bucket_to_the_next(fleet, client, leftover):
    with client.transaction(bucket=0) as conn:
        conn.execute(ADD, ["first tenant"])
        conn.execute(leftover)
        conn.row_factory = dict_row
        pid = conn.info.backend_pid
    remains = """SELECT name FROM pg_cursors UNION ALL SELECT name FROM pg_prepared_statements
        UNION ALL SELECT pg_listening_channels() UNION ALL SELECT mode FROM pg_locks WHERE objsubid = 1
        UNION ALL SELECT 'setting' WHERE current_setting('app.tenant', true) <> ''"""
    with client.transaction(bucket=2) as conn:
        assert conn.info.backend_pid == pid
        assert conn.execute(remains).fetchall() == []
        conn.execute(ADD, ["second tenant"])
        assert conn.execute(BODIES).fetchone() == (["second tenant"],)
    assert fleet.query("main-0", "SELECT body FROM bucket_0002.notes") == [("second tenant",)]


def test_what_configure_sets_outlasts_the_reset(connect):
    client = connect(max_size=1, configure=lambda conn: conn.execute("SET work_mem = '9MB'"))
    add(client, "a", before="SET work_mem = '1MB'")
    assert one(client, "SHOW work_mem", bucket=0) == "9MB"


def test_a_failing_configure_is_named_as_the_cause(connect):
    client = connect(configure=lambda conn: conn.execute("SELECT no_such_function()"))
    with pytest.raises(UnavailableError, match="no_such_function"):
        port_of(client, bucket=0, timeout=2)


def test_prepared_statements_survive_a_new_column_that_only_some_buckets_have(fleet, client):
    fleet.in_buckets("DROP TABLE IF EXISTS wide; CREATE TABLE wide AS SELECT 1 AS a")

    def read(bucket):
        with client.transaction(bucket=bucket) as conn:
            rows = {conn.execute("SELECT * FROM wide").fetchone() for _ in range(10)}
            assert conn.execute("SELECT count(*) FROM pg_prepared_statements").fetchone() == (1,)
            return rows

    assert read(0) == read(2) == {(1,)}
    fleet.in_buckets("ALTER TABLE wide ADD b int DEFAULT 2", buckets=[2])
    assert (read(2), read(0), read(2)) == ({(1, 2)}, {(1,)}, {(1, 2)})


def test_a_dead_pooled_connection_goes_unnoticed(fleet, client):
    terminate(fleet, one(client, "SELECT pg_backend_pid()", bucket=0))
    add(client, "once")
    assert one(client, BODIES, bucket=0) == ["once"]


@pytest.mark.parametrize("goes_on", [True, False])
def test_a_connection_lost_before_commit_is_safe_to_retry(fleet, client, goes_on):
    with pytest.raises(ConnectionLostError) as caught, client.transaction(bucket=0) as conn:
        conn.execute(ADD, ["lost"])
        terminate(fleet, conn.info.backend_pid)
        if goes_on:
            conn.execute("SELECT")
    assert caught.value.retry_safe
    assert one(client, BODIES, bucket=0) == []


def test_a_connection_lost_in_mid_statement_is_safe_to_retry(fleet, client):
    with ThreadPoolExecutor() as background:
        writing = background.submit(add, client, "lost", "SELECT pg_sleep(60)")
        terminate(fleet, backend_waiting_on(fleet, "PgSleep"))
        assert isinstance(writing.exception(), ConnectionLostError)


def test_copy_pipelines_and_server_cursors_work_in_a_block(client):
    for bucket in (0, 2):
        with client.transaction(bucket=bucket) as conn:
            with conn.cursor().copy("COPY notes FROM STDIN") as copy:
                copy.write_row([1, "copied"])
            conn.cursor().executemany(ADD, [["many"], ["more"]])
            with conn.pipeline():
                conn.execute(ADD, ["piped"])
            with conn.cursor("named") as cursor:
                assert len(cursor.execute("SELECT body FROM notes").fetchall()) == 4
        assert one(client, BODIES, bucket=bucket) == ["copied", "many", "more", "piped"]


def test_a_commit_that_postgres_refuses_is_an_ordinary_error(client):
    add(client, "twice")
    with pytest.raises(psycopg.errors.UniqueViolation):
        add(client, "twice")


def test_a_commit_answered_with_an_open_outcome_is_unknown(client):
    with pytest.raises(CommitUnknownError):
        add(client, "open outcome")


@pytest.mark.parametrize("interruption", ["pg_cancel_backend", "pg_terminate_backend"])
def test_an_interrupted_wait_for_the_standby_is_unknown_and_not_replayed(fleet, client, interruption):
    server = fleet.primaries["main-0"]
    server.set("synchronous_standby_names", "absent")
    try:
        # The setting takes hold only once the checkpointer has seen it.
        server.query("CHECKPOINT")
        with ThreadPoolExecutor() as background:
            writing = background.submit(add, client, "local only", "SET client_min_messages = error")
            server.query(f"SELECT {interruption}({backend_waiting_on(fleet, 'SyncRep')})")
            error = writing.exception()
    finally:
        server.set("synchronous_standby_names", "")
    assert isinstance(error, CommitUnknownError)
    assert not error.retry_safe
    assert not isinstance(error, psycopg.Error)
    assert one(client, BODIES, bucket=0) == ["local only"]


def test_a_shut_gate_times_out_and_leaves_no_waiter_behind(fleet, client):
    with fleet.admin("main-0") as mover:
        mover.execute("SELECT pg_advisory_lock(shardwright.gate(), 0)")
        with pytest.raises(UnavailableError, match="bucket 0 was not served") as caught:
            port_of(client, bucket=0, timeout=0.3)
        assert caught.value.retry_safe
        assert port_of(client, bucket=2)
        until(lambda: not mover.execute("SELECT FROM pg_locks WHERE NOT granted").fetchall())


def test_a_full_pool_is_named_as_the_cause(client):
    with client.transaction(bucket=0), pytest.raises(UnavailableError, match="max_size"):
        port_of(client, bucket=2, timeout=0.3)


def test_connections_are_recycled(connect):
    client = connect(max_size=1, max_lifetime=0.1)
    first = one(client, "SELECT pg_backend_pid()", bucket=0)
    until(lambda: one(client, "SELECT pg_backend_pid()", bucket=0) != first)


def test_closing_ends_every_connection_and_lets_a_block_finish(fleet, connect):
    client = connect(application_name="closing")
    with client.transaction(bucket=0) as conn:
        client.close()
        conn.execute(ADD, ["last"])
    assert fleet.query("main-0", "SELECT body FROM bucket_0000.notes") == [("last",)]
    with pytest.raises(ConfigurationError, match="closed"):
        port_of(client, bucket=0)
    left = "SELECT FROM pg_stat_activity WHERE application_name = 'closing'"
    until(lambda: not any(fleet.query(name, left) for name in fleet.primaries))


def test_a_cancelled_task_gives_its_connection_back_wherever_it_was(fleet):
    async def write(client, body, before="SELECT"):
        async with client.transaction(bucket=0) as conn:
            await conn.execute(before)
            await conn.execute(ADD, [body])

    async def cancel_at(event, work):
        task = asyncio.create_task(work)
        await asyncio.to_thread(backend_waiting_on, fleet, event)
        task.cancel()
        with pytest.raises(asyncio.CancelledError) as caught:
            await task
        return getattr(caught.value, "__notes__", [])

    async def main():
        async with AsyncCluster(fleet.uri, max_size=1, timeout=10) as client:
            with fleet.admin("main-0") as mover:
                mover.execute("SELECT pg_advisory_lock(shardwright.gate(), 0)")
                assert await cancel_at("advisory", write(client, "at the gate")) == []
            assert await cancel_at("PgSleep", write(client, "in the block", "SELECT pg_sleep(60)")) == []
            [note] = await cancel_at("PgSleep", write(client, "slow commit"))
            assert "unknown" in note
            await asyncio.gather(*(write(client, f"task {n}") for n in range(20)))

    asyncio.run(main())
    bodies = fleet.query("main-0", "SELECT body FROM bucket_0000.notes")
    assert sorted(bodies) == sorted((f"task {n}",) for n in range(20))
