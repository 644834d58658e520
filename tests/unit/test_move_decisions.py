import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwright.keys import BucketRow, Rule
from shardwright.move.catalog import Table
from shardwright.move.cleanup import may_drop
from shardwright.move.copy import cut_into_pieces
from shardwright.move.dump import sort_dump


def row(state, epoch):
    return BucketRow(0, "a", state, epoch, Rule(1, 0))


@pytest.mark.parametrize(
    ("copy", "other", "dropped"),
    [
        (row("retired", 2), row("active", 2), True),
        (row("incoming", 1), row("active", 1), True),
        (row("ready", 2), row("active", 1), True),  # an abandoned flip
        (row("retired", 2), row("ready", 2), False),  # not yet activated
        (row("ready", 2), row("retired", 2), False),  # about to be the owner
        (row("retired", 3), row("active", 1), False),  # the other runs on an old volume
        (row("active", 1), row("active", 2), False),
        (row("retired", 2), None, False),
    ],
)
def test_a_copy_is_dropped_only_for_a_newer_owner(copy, other, dropped):
    assert may_drop(copy, other) == dropped


@given(st.integers(0, 3000), st.integers(0, 10**8), st.none() | st.integers(2**20, 2**32))
def test_pieces_cover_a_table_exactly_once(pages, toasted, wal_limit):
    table = Table(0, "t", 8192 * pages + toasted, 0, pages, "id", True, False, ["id"], [])
    pieces = list(cut_into_pieces([table], wal_limit))
    assert [page for piece in pieces for page in piece.pages or range(pages)] == list(range(pages))
    assert sum(piece.bytes for piece in pieces) == table.bytes


def test_a_dump_is_sorted_into_what_can_run_side_by_side():
    before = "\\restrict k3y\nSET transaction_timeout = 0;\nCREATE TABLE s.é (a text DEFAULT 'é;');\n\\unrestrict k3y\n"
    after = """ALTER TABLE ONLY s.a ADD CONSTRAINT pk PRIMARY KEY (id); CREATE INDEX i ON s.b (id);
        CREATE INDEX j ON s.a (id); ALTER TABLE ONLY s.b ADD CONSTRAINT fk FOREIGN KEY (id) REFERENCES s.a;"""
    blueprint = sort_dump(before.encode(), after.encode())
    assert blueprint.before_rows.decode().strip() == "CREATE TABLE s.é (a text DEFAULT 'é;')"
    assert [len(statements) for statements in blueprint.indexes] == [2, 1]
    assert [b"FOREIGN KEY" in statement for statement in blueprint.after_indexes] == [True]
