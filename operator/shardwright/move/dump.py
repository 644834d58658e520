"""The statements that rebuild buckets elsewhere, from pg_dump."""

import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import postgast
from postgast import pg_query_pb2 as nodes
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from shardwright.keys import schema_name
from shardwright.ledger.connection import DEAD_PEER_OPTIONS
from shardwright.move.errors import MoveError
from shardwright.move.sessions import Sessions

_INDEXED_CONSTRAINTS = {nodes.CONSTR_PRIMARY, nodes.CONSTR_UNIQUE, nodes.CONSTR_EXCLUSION}


@dataclass(frozen=True)
class Blueprint:
    before_rows: bytes
    indexes: list[list[bytes]]
    """By table. Tables can be indexed side by side."""
    after_indexes: list[bytes]


def read_blueprint(sessions: Sessions, buckets: Sequence[int]) -> Blueprint:
    sections = ("pre-data", "post-data")
    return sort_dump(*sessions.spread(lambda _, section: _pg_dump(sessions, buckets, section), sections))


def sort_dump(pre_data: bytes, post_data: bytes) -> Blueprint:
    indexes: dict[tuple[str, str], list[bytes]] = defaultdict(list)
    rest = []
    for node, text in _statements(post_data):
        if table := _indexed_table(node):
            indexes[table.schemaname, table.relname].append(text)
        else:
            rest.append(text)
    return Blueprint(b";".join(text for _, text in _statements(pre_data)), list(indexes.values()), rest)


def _indexed_table(node: nodes.Node) -> nodes.RangeVar | None:
    if node.HasField("index_stmt"):
        return node.index_stmt.relation
    changes = [getattr(command.alter_table_cmd, "def") for command in node.alter_table_stmt.cmds]
    if any(change.constraint.contype in _INDEXED_CONSTRAINTS for change in changes):
        return node.alter_table_stmt.relation
    return None


def _statements(script: bytes) -> Iterator[tuple[nodes.Node, bytes]]:
    if guard := re.search(rb"^\\restrict (\w+)$", script, re.MULTILINE):  # meant for psql
        script = re.sub(rb"\\(un)?restrict " + guard[1], b"", script)
    for statement in postgast.parse(script.decode()).stmts:
        # The mover's own timeouts stay, and older servers do not know all of pg_dump's.
        if not statement.stmt.variable_set_stmt.name.endswith("_timeout"):
            yield (
                statement.stmt,
                script[statement.stmt_location : statement.stmt_location + statement.stmt_len],
            )


def _pg_dump(sessions: Sessions, buckets: Sequence[int], section: str) -> bytes:
    options = conninfo_to_dict(sessions.source.conninfo, **DEAD_PEER_OPTIONS, application_name=sessions.name)
    options.pop("password", None)
    command = [
        "pg_dump",
        f"--section={section}",
        *("--encoding=UTF8", "--lock-wait-timeout=5s", "--no-password", "--strict-names"),
        *("--no-publications", "--no-subscriptions", "--no-tablespaces"),
        *(f"--schema={schema_name(bucket)}" for bucket in buckets),
        f"--dbname={make_conninfo('', **options)}",
    ]
    environment = os.environ | {"PGPASSWORD": sessions.source.main.info.password}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        while True:
            try:
                script, complaint = process.communicate(timeout=0.25)
                break
            except subprocess.TimeoutExpired:
                if sessions.ended.is_set():
                    process.kill()
    if process.returncode:
        text = complaint.decode(errors="replace")
        cure = (
            ". Build the operator's image with the servers' PostgreSQL version" if "mismatch" in text else ""
        )
        raise MoveError(f"{text.strip() or 'pg_dump was stopped'}{cure}")
    return script
