"""A bucket's rule as an SQL condition, written with built-in functions alone."""

from collections.abc import Iterable

from psycopg import sql

from shardwright.keys import Key, KeySpec, Rule
from shardwright.keys.hashing import PARTITION_OFFSET, PARTITION_SEED

_HASHES = {
    "bigint": sql.SQL("pg_catalog.hashint8extended({}::bigint, {})"),
    "uuid": sql.SQL("pg_catalog.uuid_hash_extended({}, {})"),
    "text": sql.SQL("pg_catalog.hashtextextended({}, {})"),
}


def key_condition(key: KeySpec, rule: Rule) -> sql.Composed:
    """True exactly for the rows whose key the rule admits. Never NULL."""
    column = sql.SQL('({}::text COLLATE "C")' if key.type == "text" else "{}").format(
        sql.Identifier(key.column)
    )
    terms: list[sql.Composable] = [sql.SQL("{} IS NOT NULL").format(column)]
    if rule.modulus is not None and rule.remainder is not None:
        terms.append(
            _has_remainder(_HASHES[key.type].format(column, PARTITION_SEED), rule.modulus, rule.remainder)
        )
    if rule.keys is not None:
        terms.append(sql.SQL("{} = ANY ({})").format(column, _array(key, rule.keys)))
    if rule.lower is not None:
        terms.append(sql.SQL("{} >= {}").format(column, rule.lower))
    if rule.upper is not None:
        terms.append(sql.SQL("{} < {}").format(column, rule.upper))
    if rule.excluded:
        terms.append(sql.SQL("{} <> ALL ({})").format(column, _array(key, rule.excluded)))
    return sql.SQL(" AND ").join(terms)


def _has_remainder(signed_hash: sql.Composable, modulus: int, remainder: int) -> sql.Composed:
    """Unsigned arithmetic in bigint, which is much cheaper for each row than numeric."""
    wanted = (remainder - PARTITION_OFFSET) % modulus
    if 2**64 % modulus == 0:
        return sql.SQL("({} & {}) = {}").format(signed_hash, modulus - 1, wanted)
    # Where hash + offset is negative, the unsigned sum is 2^64 more.
    return sql.SQL(
        "pg_catalog.mod(pg_catalog.mod({0}, {1}) + CASE WHEN {0} < {2} THEN {3} ELSE 0 END - {4}, {1}) = 0"
    ).format(signed_hash, modulus, -PARTITION_OFFSET, 2**64 % modulus, wanted)


def _array(key: KeySpec, keys: Iterable[Key]) -> sql.Composed:
    return sql.SQL("{}::{}[]").format(sorted(map(str, keys)), sql.SQL(key.type))
