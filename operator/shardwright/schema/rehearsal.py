"""Running the whole chain in a scratch database, before any of it touches a bucket."""

import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

import psycopg
from psycopg import sql

from shardwright.keys import KeySpec, Rule
from shardwright.ledger.connection import Connection, connect
from shardwright.ledger.sqlfiles import load_sql
from shardwright.schema.errors import StatementError, refusal
from shardwright.schema.execute import SETTINGS, run
from shardwright.schema.guards import Bucket
from shardwright.schema.model import Statement, Step, place
from shardwright.schema.plan import Plan
from shardwright.schema.repair import find_repair

_STAGE_BUCKET = 999_999  # as in stage.sql
_PREFIX = "shardwright_rehearsal_"


@dataclass(frozen=True)
class Rehearsed:
    steps: list[Step]
    """The plan's new steps, with their repairs."""
    warnings: dict[str, list[str]]
    """By file."""


def rehearse(conninfo: str, key: KeySpec, plan: Plan, applied: Collection[str]) -> Rehearsed:
    """Raises SchemaError if a statement fails, or if the chain ends in a schema that cannot be sharded."""
    bucket = Bucket(_STAGE_BUCKET, key, Rule(modulus=1, remainder=0))
    steps = list(plan.new)
    with _scratch_database(conninfo) as conn:
        critic = _Critic(conn, bucket)

        def perform(step: Step) -> None:
            watch = None if step.file in applied else partial(critic.look, step.file)
            with conn.transaction():
                run(conn, step.file, step.statements, bucket if step.scope == "bucket" else None, watch)
            if step.file in applied:
                critic.look(step.file, None)

        try:
            for step in plan.kept:
                perform(step)
            if plan.withdrawn:
                repairs = {old.number: find_repair(conn, bucket, old, steps[0]) for old in plan.withdrawn}
                steps[0] = replace(steps[0], repairs=repairs)
            for step in steps:
                perform(step)
        except StatementError as error:
            raise error.explain("in rehearsal", "Nothing was changed. Correct the file.") from error
    return Rehearsed(steps, critic.verdict())


class _Critic:
    """Keeps what is wrong with the schema so far, each with the statement since which it has been so."""

    def __init__(self, conn: Connection, bucket: Bucket) -> None:
        self._conn = conn
        self._bucket = bucket
        self._findings: dict[tuple[bool, str], tuple[str, int | None]] = {}

    def look(self, file: str, statement: Statement | None) -> None:
        rows = self._conn.execute(load_sql("findings", "shardwright.schema"), self._bucket.parameters)
        here = (file, statement.line if statement else None)
        self._findings = {row: self._findings.get(row, here) for row in rows.fetchall()}

    def verdict(self) -> dict[str, list[str]]:
        warnings: dict[str, list[str]] = {}
        in_order = sorted(self._findings.items(), key=lambda item: (item[1][0], item[1][1] or 0, item[0]))
        for (fatal, message), (file, line) in in_order:
            if fatal:
                raise refusal(file, line, message)
            warnings.setdefault(file, []).append(f"{place(file, line)}: {message}")
        return warnings


@contextmanager
def _scratch_database(conninfo: str) -> Iterator[Connection]:
    """The session that makes it bears its name, which is how others know that it is still in use."""
    name = _PREFIX + secrets.token_hex(6)
    with connect(conninfo, name) as maker:
        create = sql.SQL("CREATE DATABASE {} TEMPLATE template0 ENCODING 'UTF8'")
        maker.execute(create.format(sql.Identifier(name)))
        try:
            with connect(conninfo, settings=SETTINGS | {"synchronous_commit": "off"}, dbname=name) as conn:
                for part in ("tables", "gate", "fence", "migrations"):
                    conn.execute(load_sql(part))
                conn.execute(load_sql("stage", "shardwright.schema"))
                yield conn
        finally:
            with suppress(psycopg.OperationalError):  # it is then abandoned, and dropped later
                _drop(maker, name)


def abandoned_rehearsals(conn: Connection) -> list[str]:
    rows = conn.execute(
        """SELECT datname FROM pg_database d WHERE starts_with(datname, %s)
        AND NOT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = d.datname)""",
        [_PREFIX],
    )
    return [name for (name,) in rows]


def drop_abandoned_rehearsals(conn: Connection) -> None:
    for name in abandoned_rehearsals(conn):
        _drop(conn, name)


def _drop(conn: Connection, name: str) -> None:
    conn.execute(sql.SQL("DROP DATABASE IF EXISTS {} WITH (FORCE)").format(sql.Identifier(name)))
