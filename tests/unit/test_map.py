from uuid import UUID

import pytest

from shardwright.keys import BucketRow, Handover, InvalidKeyError, KeySpec, Rule, ShardMap
from shardwright.keys.hashing import partition_hash

KEY = KeySpec("tenant_id")
WHOLE = Rule(1, 0)


def row(shard, state, epoch, peer=None, bucket=7, rule=WHOLE, **more):
    return BucketRow(bucket, shard, state, epoch, rule, peer=peer, **more)


def test_the_active_row_with_the_highest_epoch_wins():
    shard_map = ShardMap(KEY, [row("a", "active", 1), row("b", "active", 2)])
    assert shard_map.layout == {7: "b"}
    assert shard_map.contested == {7: ["a", "b"]}


def test_ready_is_not_ownership():
    shard_map = ShardMap(KEY, [row("a", "active", 1), row("b", "ready", 2, "a")])
    assert (shard_map.layout, shard_map.handovers) == ({7: "a"}, {})


def test_a_flip_past_its_commit_point_is_a_handover():
    shard_map = ShardMap(KEY, [row("a", "retired", 2, "b"), row("b", "ready", 2, "a")])
    assert shard_map.owners == {}
    assert shard_map.handovers == {7: Handover(7, 2, "a", "b")}
    assert shard_map.complete


def test_an_abandoned_ready_row_is_not_handed_a_bucket_that_went_elsewhere():
    shard_map = ShardMap(KEY, [row("a", "retired", 2, "c"), row("b", "ready", 2, "a")])
    assert shard_map.layout == {}
    assert not shard_map.complete


def test_an_owner_that_is_known_to_be_outdated_is_no_owner():
    assert ShardMap(KEY, [row("a", "active", 1), row("b", "retired", 3, "c")]).owners == {}


def test_lookup_goes_by_rule_and_not_by_id():
    lone = next(key for key in range(100) if partition_hash(key) % 2 == 0)
    rules = {
        90: Rule(2, 0, excluded=frozenset([lone])),
        91: Rule(4, 1),
        92: Rule(4, 3),
        93: Rule(keys=frozenset([lone])),
    }
    split = row("a", "retired", 2, bucket=1, rule=Rule(2, 1), successors=(91, 92))
    shard_map = ShardMap(KEY, [split, *(row("a", "active", 3, bucket=b, rule=r) for b, r in rules.items())])
    assert shard_map.complete
    for key in range(100):
        assert [shard_map.bucket_of(key)] == [bucket for bucket, rule in rules.items() if rule.admits(key)]


def test_a_map_that_misses_a_bucket_is_not_complete():
    shard_map = ShardMap(KEY, [row("a", "active", 1, rule=Rule(2, 0))])
    assert not shard_map.complete
    assert {shard_map.bucket_of(key) for key in range(20)} == {7, None}


@pytest.mark.parametrize(
    ("key_type", "given", "parsed"),
    [
        ("bigint", " +042", 42),
        ("bigint", -(2**63), -(2**63)),
        ("uuid", "A" * 32, UUID("a" * 32)),
        ("text", "", ""),
    ],
)
def test_a_key_is_read_as_postgresql_would(key_type, given, parsed):
    assert KeySpec("k", key_type).parse(given) == parsed


@pytest.mark.parametrize(
    ("key_type", "given"),
    [("bigint", v) for v in (None, True, 1.0, 2**63, "1e3", "٣")]
    + [("uuid", "x"), ("text", 42), ("text", "a\0")],
)
def test_a_value_of_another_type_is_refused(key_type, given):
    with pytest.raises(InvalidKeyError, match=f"not a {key_type} key"):
        KeySpec("k", key_type).parse(given)
