from collections import Counter
from itertools import combinations, product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwright.placement import Transfer, first_layout, plan, shard_names

layouts = st.dictionaries(st.integers(0, 5000), st.sampled_from(shard_names(8)), min_size=1, max_size=40)
shard_lists = st.integers(1, 8).map(shard_names)


def canonical(buckets, shards):
    return dict(enumerate(first_layout(buckets, shard_names(shards))))


def moves(of):
    return {(bucket, t.source, t.target) for t in of.transfers for bucket in t.buckets}


def applied(layout, some_moves):
    return layout | {bucket: target for bucket, _, target in some_moves}


def some_of(data, all_moves):
    return {move for move in sorted(all_moves) if data.draw(st.booleans())}


def fewest_moves(layout, shards):
    """By trying every choice of the shards that get an extra bucket."""
    floor, extras = divmod(len(layout), len(shards))
    counts = Counter(layout.values())
    return len(layout) - max(
        sum(min(counts[shard], floor + (shard in lucky)) for shard in shards)
        for lucky in combinations(shards, extras)
    )


@given(layouts, shard_lists)
def test_any_layout_is_evened_out_with_the_fewest_moves(layout, shards):
    result = plan(layout, shards)
    counts = [list(result.after.values()).count(shard) for shard in shards]
    assert sum(counts) == len(layout)
    assert max(counts) - min(counts) <= 1
    assert result.moved == fewest_moves(layout, shards)
    assert applied(layout, moves(result)) == result.after
    assert all(layout[bucket] == source != target for bucket, source, target in moves(result))


@given(layouts, st.lists(shard_lists, min_size=1, max_size=3), st.data())
def test_replanning_gives_the_rest_of_the_plan_even_after_changes_of_target(layout, targets, data):
    for shards in targets:
        whole = plan(layout, shards)
        done = some_of(data, moves(whole))
        layout = applied(layout, done)
        rest = plan(layout, shards)
        assert moves(rest) == moves(whole) - done
        assert rest.id == whole.id


@pytest.mark.parametrize("buckets", [1, 2, 7, 12, 31, 64])
def test_the_layout_does_not_depend_on_earlier_counts(buckets):
    by_count = {count: canonical(buckets, count) for count in range(1, min(buckets, 24) + 1)}
    for old, new in product(by_count, repeat=2):
        assert plan(by_count[old], shard_names(new)).after == by_count[new]


@given(st.integers(8, 70), st.integers(1, 8), st.integers(1, 8), st.data())
def test_putting_the_old_count_back_in_mid_plan_reverses_what_was_done(buckets, old, new, data):
    start = canonical(buckets, old)
    done = some_of(data, moves(plan(start, shard_names(new))))
    back = plan(applied(start, done), shard_names(old))
    assert moves(back) == {(bucket, target, source) for bucket, source, target in done}


@given(layouts, shard_lists)
def test_the_order_of_the_layout_does_not_matter(layout, shards):
    assert plan(dict(reversed(layout.items())), shards) == plan(layout, shards)


def test_a_fifth_shard_takes_a_fifth_of_the_buckets_and_nothing_else_moves():
    result = plan(canonical(64, 4), shard_names(5))
    assert result.moved == 12
    assert {transfer.target for transfer in result.transfers} == {"main-4"}


def test_layouts_and_ids_are_the_same_in_every_release():
    assert first_layout(8, ["a", "b", "c"]) == list("aaacbbbc")
    assert plan(canonical(8, 2), shard_names(3)).transfers == (
        Transfer("main-0", "main-2", (3,)),
        Transfer("main-1", "main-2", (7,)),
    )
    assert plan(canonical(64, 4), shard_names(5)).id == "dc820cd8"


def test_the_largest_cluster_is_planned():
    result = plan(canonical(4096, 255), shard_names(256))
    assert result.moved == 16
    assert set(Counter(result.after.values()).values()) == {16}


@pytest.mark.parametrize("shards", [[], ["main-0", "main-0"]])
def test_no_shards_or_a_repeated_one_is_refused(shards):
    with pytest.raises(ValueError, match="each named once"):
        plan({0: "main-0"}, shards)
