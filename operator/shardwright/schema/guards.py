"""The row check that every table of a bucket carries: its keys belong there, and never change."""

from dataclasses import dataclass

from psycopg import sql

from shardwright.keys import KeySpec, Rule, schema_name
from shardwright.ledger.connection import Connection
from shardwright.ledger.rowcheck import key_condition
from shardwright.ledger.sqlfiles import load_sql

KEY_TYPES = {
    "bigint": ["bigint", "integer", "smallint"],
    "uuid": ["uuid"],
    "text": ["text", "character varying"],
}

_ADD_CHECK = sql.SQL("ALTER TABLE {table} ADD CONSTRAINT shardwright_key CHECK ({condition})")
# AFTER, and not UPDATE OF the key, so that it also sees what a BEFORE trigger did to the row.
_ADD_TRIGGER = sql.SQL(
    """CREATE TRIGGER shardwright_key AFTER UPDATE ON {table} FOR EACH ROW
    WHEN (OLD.{key} IS DISTINCT FROM NEW.{key}) EXECUTE FUNCTION shardwright.refuse_key_change()"""
)
_REMOVE = sql.SQL(
    "DROP TRIGGER shardwright_key ON {table}; ALTER TABLE {table} DROP CONSTRAINT IF EXISTS shardwright_key"
)


@dataclass(frozen=True)
class Bucket:
    id: int
    key: KeySpec
    rule: Rule

    def qualify(self, relation: str) -> sql.Identifier:
        return sql.Identifier(schema_name(self.id), relation)

    @property
    def parameters(self) -> dict[str, object]:
        """For this package's catalog queries."""
        return {"bucket": self.id, "key": self.key.column, "types": KEY_TYPES[self.key.type]}


def keyed_tables(conn: Connection, bucket: Bucket) -> dict[str, tuple[bool, bool]]:
    """The tables with a fitting key column, and whether each has its check and its trigger."""
    rows = conn.execute(load_sql("keyed_tables", "shardwright.schema"), bucket.parameters)
    return {table: (has_check, has_trigger) for table, has_check, has_trigger in rows}


def guard(conn: Connection, bucket: Bucket) -> None:
    """Gives each table that lacks it the row check, and each 64-bit sequence the bucket's block."""
    terms = {"key": sql.Identifier(bucket.key.column), "condition": key_condition(bucket.key, bucket.rule)}
    statements = [
        template.format(table=bucket.qualify(table), **terms)
        for table, present in keyed_tables(conn, bucket).items()
        for template, is_present in zip((_ADD_CHECK, _ADD_TRIGGER), present, strict=True)
        if not is_present
    ]
    statements.append(sql.SQL("SELECT shardwright.confine_sequences({})").format(bucket.id))
    conn.execute(sql.SQL("; ").join(statements))


def unguard(conn: Connection, bucket: Bucket, table: str) -> bool:
    """PostgreSQL retypes no column that a trigger reads. False if the table had none."""
    _, has_trigger = keyed_tables(conn, bucket).get(table, (False, False))
    if has_trigger:
        conn.execute(_REMOVE.format(table=bucket.qualify(table)))
    return has_trigger
