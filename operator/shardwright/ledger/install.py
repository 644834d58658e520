"""Turning a blank server into a shard that owns nothing."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from uuid import UUID

from psycopg import sql
from psycopg.types.json import Jsonb

from shardwright.keys import KeySpec
from shardwright.ledger.connection import Connection, connect, scalar
from shardwright.ledger.directory import FORMAT_VERSION, Shard
from shardwright.ledger.sqlfiles import load_sql

DATABASE = "app"
APP_ROLE = "app"
OWNER_ROLE = "app_owner"

_PARTS = ("tables", "gate", "fence", "links", "flip", "migrations", "privileges")


def has_database(conn: Connection) -> bool:
    return bool(scalar(conn, "SELECT true FROM pg_database WHERE datname = %s", [DATABASE]))


def install(conninfo: str, cluster_id: UUID, shard: str, key: KeySpec, passwords: Mapping[str, str]) -> None:
    """Creates whatever is missing of the roles, the database and the ledger. `passwords` is by role."""
    with connect(conninfo, dbname="postgres") as server:
        server.execute("SELECT pg_advisory_lock(hashtext('shardwright install'))")
        for role in (APP_ROLE, OWNER_ROLE):
            _ensure_role(server, role, passwords[role])
        if not has_database(server):
            create = sql.SQL("CREATE DATABASE {} TEMPLATE template0 ENCODING 'UTF8'")
            server.execute(create.format(sql.Identifier(DATABASE)))
        with connect(conninfo, dbname=DATABASE) as conn, conn.transaction():
            if scalar(conn, "SELECT to_regnamespace('shardwright')") is not None:
                return
            for part in _PARTS:
                conn.execute(load_sql(part))
            conn.execute(
                "INSERT INTO shardwright.identity VALUES (true, %s, %s, %s, %s, %s, %s)",
                [FORMAT_VERSION, cluster_id, shard, key.column, key.type, key.strategy],
            )


def _ensure_role(conn: Connection, role: str, password: str) -> None:
    exists = scalar(conn, "SELECT true FROM pg_roles WHERE rolname = %s", [role])
    # Hashed here, so that the password itself never reaches the server.
    verifier = conn.pgconn.encrypt_password(password.encode(), role.encode(), b"scram-sha-256").decode()
    statement = sql.SQL("ALTER ROLE {} LOGIN PASSWORD {}" if exists else "CREATE ROLE {} LOGIN PASSWORD {}")
    conn.execute(statement.format(sql.Identifier(role), verifier))


def set_shards(conn: Connection, shards: Iterable[Shard]) -> None:
    """Replaces the list of shards and their addresses."""
    with conn.transaction():
        conn.execute("LOCK shardwright.shards IN EXCLUSIVE MODE; DELETE FROM shardwright.shards")
        conn.execute(
            "INSERT INTO shardwright.shards SELECT * FROM jsonb_populate_recordset(NULL::shardwright.shards, %s)",
            [Jsonb([asdict(shard) for shard in shards])],
        )
