from uuid import UUID

import pytest

from shardwright.keys import BucketRow, Handover, KeySpec, Rule
from shardwright.ledger.directory import Directory, Shard
from shardwright.ledger.errors import LedgerError
from shardwright.routing.atlas import Atlas, Redirect, Route


def directory(shard, state=None, epoch=1, peer=None, listed="ab", cluster=1):
    """A ledger that knows of bucket 0, or of none."""
    rows = {0: BucketRow(0, shard, state, epoch, Rule(1, 0), peer=peer)} if state else {}
    return Directory(
        UUID(int=cluster), shard, KeySpec("k"), {name: Shard(name, name) for name in listed}, rows
    )


def atlas_of(*directories):
    atlas = Atlas()
    for each in directories:
        atlas.absorb(each)
    return atlas


def to(shard, epoch):
    return Redirect(Shard(shard, shard), epoch)


def test_a_redirect_leads_to_a_shard_that_was_never_read():
    atlas = atlas_of(directory("a", "active"))
    atlas.follow(0, "a", Redirect.parse('{"shard": "c", "host": "c.svc", "port": 5433, "epoch": 2}'))
    assert atlas.route(0) == Route("c", 2)
    assert atlas.shards["c"] == Shard("c", "c.svc", 5433)
    assert Redirect.parse("{}") is None


def test_an_old_redirect_is_ignored():
    atlas = atlas_of(directory("a", "active"))
    atlas.follow(0, "a", to("b", 4))
    atlas.follow(0, "b", to("a", 3))
    assert atlas.route(0) == Route("b", 4)


def test_a_redirect_that_a_failover_undid_is_dropped():
    atlas = atlas_of(directory("a", "active"))
    atlas.follow(0, "a", to("b", 2))
    atlas.absorb(directory("b", "ready", 2, "a"))
    assert atlas.route(0) == Route("b", 2)
    atlas.absorb(directory("a", "active"))
    assert atlas.route(0) == Route("a", 1)


def test_a_retired_row_outranks_an_older_owner():
    atlas = atlas_of(directory("a", "active", listed="abc"), directory("b", "retired", 3, "c", listed="abc"))
    assert atlas.route(0) == Route("c", 3)


def test_a_ready_row_is_a_handover_only_once_the_source_has_retired():
    atlas = atlas_of(directory("a", "active"), directory("b", "ready", 2, "a"))
    assert atlas.route(0) == Route("a", 1)
    atlas.absorb(directory("a", "retired", 2, "b"))
    atlas.follow(0, "a", to("b", 2))
    assert atlas.route(0) == Route("b", 2, Handover(0, 2, "a", "b"))


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (directory("b", "active", 9, cluster=2), "another cluster"),
        (directory("c", "active", 9, listed="abc"), "address of b is c"),
        (directory("b", listed=""), "not among"),
    ],
)
def test_a_ledger_that_is_not_the_expected_one_changes_nothing(answer, cause):
    atlas = atlas_of(directory("a", "active"))
    with pytest.raises(LedgerError, match=cause):
        atlas.absorb(answer, "b")
    assert (atlas.route(0), set(atlas.shards)) == (Route("a", 1), {"a", "b"})


def test_an_unlisted_shard_is_forgotten_only_once_no_bucket_leads_to_it():
    atlas = atlas_of(directory("b", "active"), directory("a", listed="a"))
    assert (atlas.route(0), set(atlas.shards)) == (Route("b", 1), {"a", "b"})
    atlas.absorb(directory("a", "active", 2, listed="a"))
    atlas.absorb(directory("b", "active"), "b")  # an answer that was still on its way
    assert (atlas.route(0), set(atlas.shards)) == (Route("a", 2), {"a"})
