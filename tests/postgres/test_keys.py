"""Python, the row check and PostgreSQL's own partitioning agree on every key."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from psycopg import sql

from shardwright.keys import KeySpec, Rule
from shardwright.keys.hashing import partition_hash
from shardwright.ledger.rowcheck import key_condition

VALUES = {
    "bigint": st.integers(-(2**63), 2**63 - 1),
    "uuid": st.uuids(),
    "text": st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=60),
}
typed_keys = st.one_of(st.tuples(st.just(name), values) for name, values in VALUES.items())
moduli = st.one_of(st.sampled_from([1, 2, 48, 64, 4096]), st.integers(1, 4096))


@pytest.fixture(scope="module")
def conn(make_module_fleet):
    with make_module_fleet(shards=1, buckets=0).admin("main-0") as conn:
        for name in [*VALUES, "smallint", "integer"]:
            conn.execute(f"CREATE TABLE public.by_{name} (k {name}) PARTITION BY HASH (k)")
        yield conn


def admitted(conn, key_type, rule, key, column_type=None):
    query = sql.SQL("SELECT {} FROM (VALUES (({})::{})) AS t (k)")
    condition = key_condition(KeySpec("k", key_type), rule)
    return conn.execute(query.format(condition, key, sql.SQL(column_type or key_type))).fetchone()[0]


@given(typed_keys, moduli)
@example(("text", ""), 64)
@example(("text", "twelve bytes"), 48)
@example(("bigint", -1), 48)
def test_a_key_hashes_to_its_postgresql_partition(conn, typed_key, modulus):
    key_type, key = typed_key
    remainder = partition_hash(key) % modulus
    query = (
        f"SELECT satisfies_hash_partition('public.by_{key_type}'::regclass, %s::int, %s::int, %s::{key_type})"
    )
    assert conn.execute(query, [modulus, remainder, key]).fetchone()[0]
    assert admitted(conn, key_type, Rule(modulus, remainder), key)
    assert admitted(conn, key_type, Rule(modulus, (remainder + 1) % modulus), key) == (modulus == 1)


@given(st.integers(-(2**15) + 1, 2**15 - 1), st.sampled_from(["smallint", "integer"]))
def test_integer_width_does_not_matter(conn, key, width):
    remainder = partition_hash(key) % 48
    query = f"SELECT satisfies_hash_partition('public.by_{width}'::regclass, 48, %s::int, %s::{width})"
    assert conn.execute(query, [remainder, key]).fetchone()[0]
    assert admitted(conn, "bigint", Rule(48, remainder), key, width)


@given(st.data(), st.sampled_from(list(VALUES)))
def test_ranges_lists_and_exclusions_agree(conn, data, key_type):
    pool = data.draw(st.lists(VALUES[key_type], min_size=1, max_size=4))
    some, bound = st.frozensets(st.sampled_from(pool)), st.none() | st.sampled_from(pool)
    rule = data.draw(
        st.builds(Rule, keys=some, excluded=some)
        | st.builds(Rule, lower=bound, upper=bound, excluded=some)
        | st.builds(Rule, modulus=st.just(2), remainder=st.just(1), excluded=some)
    )
    for key in pool:
        assert admitted(conn, key_type, rule, key) == rule.admits(key)
    assert admitted(conn, key_type, rule, None) is False
