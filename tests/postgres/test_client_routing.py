"""The smart client while buckets move, and shards fail, appear and disappear."""

import logging
import shutil
import traceback
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg.conninfo import make_conninfo
from psycopg.types.enum import EnumInfo, register_enum

from shardwright import Cluster, ConfigurationError, UnavailableError
from shardwright.client import engine
from shardwright.ledger.directory import READ_DIRECTORY
from shardwright.move.mover import carry_out_move
from shardwright.move.sessions import Limits
from tests.support.clients import clients, is_async, one, port_of
from tests.support.proxy import Proxy
from tests.support.resharding import close_way_back, move, mover, order, run_until
from tests.support.servers import conninfo, free_port
from tests.support.traffic import SCHEMA, Traffic
from tests.support.wait import until

NEVER = 3600
"""As a refresh_interval, it leaves the map as stale as the test makes it."""


@pytest.fixture(params=["sync", "async"])
def connect(request):
    with clients(request.param) as connect:
        yield connect


@pytest.fixture
def fleet(make_fleet):
    fleet = make_fleet(shards=2, buckets=4)
    fleet.in_buckets(SCHEMA)
    return fleet


def port(fleet, shard):
    return fleet.primaries[shard].port


def sessions(fleet, shard):
    return fleet.query(shard, "SELECT pid FROM pg_stat_activity WHERE usename = 'app'")


def test_moved_is_followed_without_reading_the_map(fleet, connect):
    client = connect(fleet.uri, refresh_interval=NEVER)
    assert [port_of(client, bucket=b) for b in (0, 1)] == [port(fleet, "main-0"), port(fleet, "main-1")]
    fleet.grow(3)
    move(fleet, [0], "main-2")
    close_way_back(fleet)
    for shard in fleet.primaries:
        fleet.query(shard, "REVOKE ALL ON FUNCTION shardwright.directory FROM PUBLIC")
    with fleet.connect("main-2") as conn, pytest.raises(psycopg.errors.InsufficientPrivilege):
        conn.execute(READ_DIRECTORY)
    assert port_of(client, bucket=0) == port(fleet, "main-2")


@pytest.mark.parametrize("level", ["read committed", "repeatable read"])
def test_a_transaction_held_by_a_flip_runs_once_on_the_new_owner(fleet, connect, level):
    client = connect(fleet.uri, refresh_interval=NEVER)
    ran_on = []

    def block():
        with client.transaction(bucket=0, isolation_level=level) as conn:
            ran_on.append(conn.info.port)

    port_of(client, bucket=0)
    steps = carry_out_move(*order(fleet, [0], "main-1"), Limits(hold=30))
    with fleet.admin("main-0") as source, fleet.admin("main-1") as target, ThreadPoolExecutor() as background:
        waiting = "SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
        run_until(steps, "source-shut")
        held = background.submit(block)
        until(lambda: source.execute(waiting).fetchall(), interval=0.002)
        run_until(steps, "retired")
        until(lambda: held.done() or target.execute(waiting).fetchall(), interval=0.002)
        list(steps)
        held.result()
    assert ran_on == [port(fleet, "main-1")]


def test_the_client_finishes_a_flip_whose_mover_died_after_the_commit_point(fleet, connect):
    strict = "-c default_transaction_isolation=serializable -c default_transaction_read_only=on"
    client = connect(fleet.uri, refresh_interval=NEVER, options=strict)
    steps = mover(fleet, [0], "main-1")
    run_until(steps, "retired")
    steps.close()
    assert 0 in fleet.survey().map.handovers
    assert port_of(client, bucket=0) == port(fleet, "main-1")
    assert fleet.survey().map.owners[0].shard == "main-1"


def test_a_flip_that_died_before_the_commit_point_is_left_alone(fleet, connect):
    steps = mover(fleet, [0], "main-1")
    run_until(steps, "ready")
    steps.close()
    assert port_of(connect(fleet.conninfo("main-1", "app")), bucket=0) == port(fleet, "main-0")


def test_enums_and_prepared_statements_work_across_buckets_and_a_move(make_fleet, connect):
    fleet = make_fleet(shards=2, buckets=4)
    fleet.query("main-1", "CREATE TYPE public.spacer AS ENUM ()")
    for shard in fleet.primaries:
        with fleet.connect(shard, "app_owner") as conn:
            conn.execute("CREATE TYPE public.state AS ENUM ('new', 'paid')")
    fleet.in_buckets("""CREATE TABLE orders (tenant_id bigint PRIMARY KEY, state state, history state[]);
        INSERT INTO orders VALUES (1, 'paid', '{new,paid}')""")

    async def configure_async(conn):
        register_enum(await EnumInfo.fetch(conn, "state"), conn)

    def configure(conn):
        return configure_async(conn) if is_async(conn) else register_enum(EnumInfo.fetch(conn, "state"), conn)

    def read(bucket):
        with client.transaction(bucket=bucket) as conn:
            for binary in [False, True] * 10:
                query = "SELECT state, history FROM orders WHERE tenant_id = %s"
                state, history = conn.execute(query, [1], binary=binary).fetchone()
                assert [label.name for label in (state, *history)] == ["paid", "new", "paid"]
                echo = conn.execute("SELECT state = ANY (%b) FROM orders", [history]).fetchone()
                assert echo == (True,)
            return conn.execute("SELECT 'state'::regtype::oid").fetchone()

    client = connect(fleet.uri, max_size=1, configure=configure)
    assert read(0) == read(2) != read(1)
    move(fleet, [0], "main-1")
    assert read(0) == read(1) != read(2)


def test_a_shard_that_is_down_fails_only_its_own_buckets_even_at_start_up(fleet, connect):
    [up], [down] = fleet.keys_in(0), fleet.keys_in(1)
    earlier = connect(fleet.uri)
    port_of(earlier, key=down)
    fleet.primaries["main-1"].stop()
    later = connect(fleet.uri)
    for client in (earlier, later):
        with pytest.raises(UnavailableError, match=r"main-1: .*refused") as caught:
            port_of(client, key=down, timeout=1)
        assert caught.value.retry_safe
        assert port_of(client, key=up) == port(fleet, "main-0")
    fleet.primaries["main-1"].start()
    assert port_of(earlier, key=down) == port_of(later, key=down) == port(fleet, "main-1")


def test_a_silent_shard_holds_up_no_other(make_fleet, connect):
    fleet = make_fleet(shards=3, buckets=3)
    with Proxy(fleet.conninfo("main-1")) as proxy:
        fleet.publish_addresses(**{"main-1": proxy.port})
        proxy.black_hole(new_ones_too=True)
        # Waiting for the silent shard would outlast the client's timeout.
        client = connect(fleet.uri, connect_timeout=NEVER)
        assert port_of(client, key=fleet.keys_in(2)[0]) == port(fleet, "main-2")


def test_pooled_connections_that_fall_silent_are_replaced(fleet, connect, monkeypatch):
    monkeypatch.setattr("shardwright.client.transaction.ANSWER_TIMEOUT", 1)
    with Proxy(fleet.conninfo("main-1")) as proxy:
        fleet.publish_addresses(**{"main-1": proxy.port})
        client = connect(fleet.uri, min_size=10, refresh_interval=NEVER)
        until(lambda: len(sessions(fleet, "main-1")) >= 10)
        port_of(client, bucket=1)
        proxy.black_hole()
        # Too short to find them out one by one.
        assert port_of(client, bucket=1, timeout=7) == port(fleet, "main-1")


def test_a_failover_goes_unseen(make_fleet, connect):
    fleet = make_fleet(shards=1, buckets=1, standbys=True)
    client = connect(fleet.uri)
    started = "SELECT pg_postmaster_start_time()"
    before = one(client, started, bucket=0)
    fleet.primaries["main-0"].stop()
    with ThreadPoolExecutor() as background:
        waiting = background.submit(one, client, started, bucket=0)
        fleet.fail_over("main-0", new_standby=False)
        assert waiting.result() > before


def test_a_demoted_primary_is_not_used(fleet, connect):
    client = connect(fleet.uri)
    port_of(client, bucket=1)
    demoted = fleet.primaries["main-1"]
    demoted.stop()
    (demoted.directory / "standby.signal").touch()
    demoted.start()
    with pytest.raises(UnavailableError, match="hot standby"):
        port_of(client, bucket=1, read_only=True, timeout=1.5)


def test_another_cluster_at_the_address_of_a_shard_is_not_used(fleet, make_fleet, connect):
    client = connect(fleet.uri)
    port_of(client, bucket=1)
    foreign = make_fleet(shards=2, buckets=4).primaries["main-1"]
    for server in (fleet.primaries["main-1"], foreign):
        server.stop()
    foreign.port = port(fleet, "main-1")
    foreign.start()
    with pytest.raises(UnavailableError, match="another cluster"):
        port_of(client, bucket=1, timeout=1.5)


def test_a_new_shard_is_connected_to_in_advance_and_a_removed_one_let_go(fleet, connect):
    connect(fleet.uri, refresh_interval=0.05, min_size=3)
    fleet.grow(3)
    until(lambda: len(sessions(fleet, "main-2")) >= 3)
    removed = fleet.primaries.pop("main-2")
    try:
        fleet.publish_addresses()
        until(lambda: not removed.query("SELECT FROM pg_stat_activity WHERE usename = 'app'"))
    finally:
        removed.stop()


def test_a_bucket_is_found_after_its_old_shard_is_gone(fleet, connect):
    client = connect(fleet.uri, refresh_interval=NEVER)
    port_of(client, bucket=1)
    move(fleet, [1, 3], "main-0")
    close_way_back(fleet)
    removed = fleet.primaries.pop("main-1")
    removed.stop()
    shutil.rmtree(removed.directory)
    fleet.publish_addresses()
    assert port_of(client, bucket=1) == port(fleet, "main-0")


def test_the_seed_is_asked_when_every_known_address_is_dead(make_fleet, connect):
    fleet = make_fleet(shards=1, buckets=1)
    with Proxy(fleet.conninfo("main-0")) as proxy:
        fleet.publish_addresses(**{"main-0": proxy.port})
        client = connect(fleet.uri, refresh_interval=NEVER)
        port_of(client, bucket=0)
        fleet.publish_addresses()
        proxy.refusing = True
        proxy.cut()
        with client.transaction(bucket=0) as conn:
            assert conn.info.port == port(fleet, "main-0")


def test_a_seed_that_lands_on_a_blank_shard_is_tried_again(make_fleet, connect):
    fleet = make_fleet(shards=1, buckets=1)
    fleet.start_server("blank")
    blank = fleet.primaries.pop("blank")
    try:
        with Proxy(conninfo(blank.port, "app")) as service, ThreadPoolExecutor() as background:
            opening = background.submit(connect, service.conninfo)
            until(lambda: "authentication failed" in blank.log.read_text())
            service._upstream = port(fleet, "main-0")
            assert port_of(opening.result(), bucket=0) == port(fleet, "main-0")
    finally:
        blank.stop()


def test_a_wrong_seed_is_explained_without_the_password(make_fleet, connect, monkeypatch, caplog):
    monkeypatch.setattr(engine, "SEED_GRACE", 0.2)
    caplog.set_level(logging.DEBUG)
    uri = make_fleet(shards=1, buckets=1).uri
    for change, kind, cause in [
        ({"password": "bad-secret"}, ConfigurationError, "user name or password is wrong"),
        ({"dbname": "shop"}, ConfigurationError, 'database "shop" does not exist'),
        ({"dbname": "postgres"}, ConfigurationError, "no ledger"),
        ({"sslmode": "require"}, ConfigurationError, "does not support SSL"),
        ({"port": free_port()}, UnavailableError, "check the URI's host and port"),
    ]:
        with pytest.raises(kind, match=cause) as caught:
            connect(make_conninfo(uri, **change), timeout=1)
        assert "-secret" not in "".join(traceback.format_exception(caught.value)) + caplog.text


def test_traffic_sees_nothing_of_moves_there_and_back(fleet):
    keys = [key for bucket in range(4) for key in fleet.keys_in(bucket)]
    with Traffic(fleet.uri, keys, stale_workers=1, gateless_workers=1) as traffic:
        for target in ("main-1", "main-0"):
            traffic.wait_for_progress()
            move(fleet, [0, 2], target)
            close_way_back(fleet)
        traffic.wait_for_progress()
    assert traffic.check(id_blocks=False) == traffic.writes
    assert traffic.refusals


def test_the_traffic_check_notices_each_kind_of_damage(fleet):
    [key] = fleet.keys_in(0)
    copy = "INSERT INTO writes (tenant_id, run, token) SELECT tenant_id, run, {} FROM writes LIMIT 1"
    for damage, complaint in [
        ("DELETE FROM writes WHERE id = (SELECT min(id) FROM writes)", "lost 1 of"),
        (copy.format("token"), "applied twice"),
        (copy.format("gen_random_uuid()"), "never acknowledged"),
        ("UPDATE counters SET total = total + 1", "counter says"),
        ("UPDATE writes SET id = 1", "ids given out twice"),
    ]:
        fleet.in_buckets("TRUNCATE writes, counters", buckets=[0])
        with Traffic(fleet.uri, [key], workers=1) as traffic:
            traffic.wait_for_progress(2)
        assert traffic.check() >= 2
        fleet.in_buckets(damage, buckets=[0])
        with pytest.raises(AssertionError, match=complaint):
            traffic.check()


def test_the_traffic_check_notices_a_stale_read(fleet):
    fleet.in_buckets("""ALTER TABLE writes ENABLE ROW LEVEL SECURITY;
        CREATE POLICY lagging ON writes USING (id > 1) WITH CHECK (true)""")
    with Traffic(fleet.uri, fleet.keys_in(0), workers=1) as traffic:
        traffic.wait_for_progress(2)
    fleet.in_buckets("ALTER TABLE writes DISABLE ROW LEVEL SECURITY")
    with pytest.raises(AssertionError, match="stale reads"):
        traffic.check(faults=True)


def test_a_client_opens_by_itself_on_first_use(fleet):
    client = Cluster(fleet.uri)
    try:
        with ThreadPoolExecutor(4) as threads:
            ports = list(threads.map(lambda bucket: port_of(client, bucket=bucket), range(4)))
    finally:
        client.close()
    assert ports == [port(fleet, "main-0"), port(fleet, "main-1")] * 2
