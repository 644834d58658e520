import uuid
from dataclasses import replace

import psycopg
import pytest

from shardwright.keys import KeySpec
from shardwright.ledger.errors import MOVED, LedgerError
from shardwright.ledger.install import install
from shardwright.ledger.state import read_ledger
from shardwright.ledger.survey import find_fault
from tests.support.servers import PASSWORDS


def fault(fleet, founded=False, **expected):
    expected = {"cluster_id": fleet.id, "key": fleet.key, "buckets": 4} | expected
    found = find_fault(fleet.survey(), **expected, founded=founded)
    return found and found.reason


def refused_as_moved(conn, bucket):
    with pytest.raises(psycopg.Error) as refusal:
        conn.execute("SELECT shardwright.enter(%s)", [bucket])
    return refusal.value.sqlstate == MOVED


@pytest.fixture(scope="module")
def fleet(make_module_fleet):
    return make_module_fleet(standbys=True)


def test_the_gate_selects_the_bucket_for_one_transaction(fleet):
    with fleet.connect("main-0") as conn:
        with conn.transaction():
            conn.execute("SELECT shardwright.enter(2)")
            assert conn.execute("SHOW search_path").fetchone() == ("bucket_0002, public",)
        assert conn.execute("SELECT current_schema()").fetchone() == ("public",)
        assert refused_as_moved(conn, 1)
        assert refused_as_moved(conn, 99)


def test_a_standby_serves_no_bucket(fleet):
    with psycopg.connect(fleet.uri, port=fleet.standbys["main-0"].port) as conn:
        assert refused_as_moved(conn, 0)


@pytest.mark.parametrize("role", ["app", "app_owner"])
@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE shardwright.buckets SET state = 'active'",
        "SELECT * FROM shardwright.handovers",
        "SELECT shardwright.unfence('[]')",
        "SELECT shardwright.unconfirmed_token(0, 1, 'main-1')",
        "DROP SCHEMA bucket_0000",
    ],
)
def test_only_the_admin_can_change_ownership(fleet, role, statement):
    with fleet.connect("main-0", role) as conn, pytest.raises(psycopg.errors.InsufficientPrivilege):
        conn.execute(statement)


def test_id_blocks_do_not_overlap(fleet):
    query = "SELECT first_id, last_id FROM shardwright.buckets"
    bounds = [
        bound
        for block in sorted(fleet.query("main-0", query) + fleet.query("main-1", query))
        for bound in block
    ]
    assert bounds == sorted(set(bounds))


def test_another_key_or_bucket_count_or_cluster_is_a_fault(fleet):
    assert fault(fleet) is None
    assert fault(fleet, key=KeySpec("user_id")) == "KeyMismatch"
    assert fault(fleet, key=replace(fleet.key, type="text")) == "KeyMismatch"
    assert fault(fleet, buckets=8) == "BucketCountMismatch"
    assert fault(fleet, cluster_id=uuid.uuid4()) == "ForeignShard"


def test_a_newer_ledger_is_refused(make_fleet):
    with make_fleet(shards=1).admin("main-0") as conn:
        conn.execute("UPDATE shardwright.identity SET format_version = format_version + 1")
        with pytest.raises(LedgerError, match="upgrade Shardwright"):
            read_ledger(conn)


def test_founding_resumes_with_the_layout_that_it_recorded(make_fleet):
    fleet = make_fleet(shards=2, buckets=0)
    with pytest.raises(LedgerError, match="waiting for main-2"):
        fleet.found(["main-0", "main-1", "main-2", "main-0"])
    assert fleet.layout == {}
    assert fault(fleet) is None
    fleet.grow(3)
    fleet.found(["main-0"] * 4)
    assert fleet.layout == {0: "main-0", 1: "main-1", 2: "main-2", 3: "main-0"}


def test_no_bucket_opens_until_every_shard_has_its_own_durably(make_fleet):
    fleet = make_fleet(shards=2, buckets=0, standbys=True)
    fleet.lose_standby("main-1")
    with pytest.raises(LedgerError, match="standby of main-1"):
        fleet.found(["main-0", "main-1"])
    with fleet.connect("main-0") as conn:
        assert refused_as_moved(conn, 0)


@pytest.mark.parametrize("lost", ["main-0", "main-1"])
def test_a_shard_that_comes_up_empty_is_a_fault(make_fleet, lost):
    fleet = make_fleet()
    fleet.primaries[lost].stop()
    assert fault(fleet) is None  # it may yet come back
    fleet.start_server(lost)
    assert fault(fleet) == "DataMissing"
    install(fleet.conninfo(lost), fleet.id, lost, fleet.key, PASSWORDS)
    assert fault(fleet) == "DataMissing"


def test_founding_again_makes_no_empty_buckets(make_fleet):
    fleet = make_fleet()
    fleet.primaries.pop("main-1").stop()
    fleet.grow(2)
    fleet.found(["main-0", "main-1"] * 2)
    assert fleet.layout == {0: "main-0", 2: "main-0"}


def test_losing_every_volume_is_noticed_from_outside(make_fleet):
    fleet = make_fleet(shards=1)
    fleet.primaries["main-0"].stop()
    fleet.start_server("main-0")
    assert fault(fleet) is None
    assert fault(fleet, founded=True) == "DataMissing"


def test_a_new_blank_shard_is_no_fault(make_fleet):
    fleet = make_fleet()
    fleet.start_server("main-2")
    assert list(fleet.survey().blank) == ["main-2"]
    assert fault(fleet) is None
