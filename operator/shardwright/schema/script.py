"""From a file, as people and pg_dump write it, to the statements that count. No I/O."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache

import postgast
from google.protobuf.message import DecodeError

from shardwright.schema.errors import refusal
from shardwright.schema.model import Migration, Scope, Statement
from shardwright.schema.sorting import UnsupportedError, scope_of
from shardwright.schema.tokens import into_bucket, tokenize

Script = tuple[tuple[Scope, Statement], ...]

# Lines that psql handles itself, and that no SQL parser gets past.
_FOR_PSQL = re.compile(r"^[ \t]*(\\\w+|COPY(?= .* FROM stdin\b)).*", re.MULTILINE | re.IGNORECASE)

# How goose, sql-migrate and dbmate mark a migration's undoing, and how golang-migrate and Flyway name it.
_DIRECTION = re.compile(
    r"^[ \t]*--[ \t]*(?:\+goose |\+migrate |migrate:)[ \t]*(up|down)\b", re.MULTILINE | re.IGNORECASE
)
_UNDO_FILE = re.compile(r"(?i:\.down\.sql$)|^U[0-9][0-9._]*__")


@lru_cache(maxsize=4096)
def read_script(migration: Migration) -> Script:
    """Raises SchemaError at a syntax error, or at the first statement that is not covered."""
    if _UNDO_FILE.search(migration.name):
        return ()
    script = []
    for line, sql in _split(migration.name, _plain_sql(migration)):
        try:
            scope = scope_of(sql)
        except UnsupportedError as error:
            raise refusal(migration.name, line, str(error)) from None
        if scope:
            script.append((scope, Statement(line, into_bucket(sql) if scope == "bucket" else sql)))
    return tuple(script)


def _plain_sql(migration: Migration) -> str:
    text = re.sub(r"\r\n?", "\n", migration.text.removeprefix("\ufeff"))
    if unreadable := re.search("[\0\ud800-\udfff]", text):
        raise refusal(migration.name, _line(text, unreadable.start()), "This is not text. Save it as UTF-8.")
    text = _without_undo(text)
    for found in _FOR_PSQL.finditer(text):
        if _ends_inside_quotes(text[: found.start()]):
            continue
        if found[1].lower() not in (r"\restrict", r"\unrestrict"):
            what = f"psql's {found[1]}" if found[1].startswith("\\") else "COPY"
            raise refusal(migration.name, _line(text, found.start()), str(UnsupportedError(what)))
        text = text[: found.start()] + " " * len(found[0]) + text[found.end() :]
    return text


def _without_undo(text: str) -> str:
    """Blanks each "down" part, and keeps the line numbers."""
    marks = [mark for mark in _DIRECTION.finditer(text) if not _ends_inside_quotes(text[: mark.start()])]
    for mark, end in reversed([*zip(marks, [*(mark.start() for mark in marks), len(text)][1:], strict=True)]):
        if mark[1].lower() == "down":
            text = text[: mark.start()] + "\n" * text.count("\n", mark.start(), end) + text[end:]
    return text


def _ends_inside_quotes(text: str) -> bool:
    try:
        postgast.scan(text)
    except postgast.PgQueryError:
        return True
    return False


def _line(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def _split(file: str, text: str) -> Iterator[tuple[int, str]]:
    try:
        parsed = postgast.parse(text).stmts
    except postgast.PgQueryError as error:
        line = _line(text.rstrip(), error.cursorpos - 1) if error.cursorpos else None
        message = error.message.splitlines()[0][:200]
        raise refusal(file, line, f"{message}. Correct the file.") from None
    except DecodeError:
        raise refusal(file, None, "An expression is nested too deeply to be read. Simplify it.") from None
    data, tokens = text.encode(), tokenize(text)
    starts = [token.start for token in tokens]
    for raw in parsed:
        end = raw.stmt_location + raw.stmt_len if raw.stmt_len else len(data)
        first, last = tokens[bisect_left(starts, raw.stmt_location)], tokens[bisect_left(starts, end) - 1]
        yield data.count(b"\n", 0, first.start) + 1, data[first.start : last.end].decode()
