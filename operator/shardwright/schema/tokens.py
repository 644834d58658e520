"""A statement's words: which of them count, and which name schema `public`. No I/O."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import postgast
from postgast import pg_query_pb2 as pg

_TAKES_RELATION = {"nextval", "currval", "setval", "pg_get_serial_sequence"}
_PUBLIC_IN_LITERAL = re.compile(rb"""^(E?'|\$\w*\$)\s*(?:public|(?-i:"public"))\s*\.""", re.IGNORECASE)


@dataclass(frozen=True)
class Token:
    start: int
    end: int
    """Offsets in bytes, as in the parse tree."""
    word: bytes
    """Names and keywords as PostgreSQL folds them; strings as written."""


def tokenize(sql: str) -> list[Token]:
    """Without comments."""
    data = sql.encode()
    tokens = []
    for token in postgast.scan(sql).tokens:
        if token.token in (pg.SQL_COMMENT, pg.C_COMMENT):
            continue
        word = data[token.start : token.end]
        if token.token == pg.IDENT and word.startswith(b'"'):
            word = word[1:-1]
        elif token.token == pg.SCONST and word.startswith(b"e"):
            word = b"E" + word[1:]
        elif token.token not in (pg.SCONST, pg.USCONST, pg.UIDENT):
            word = word.lower()
        tokens.append(Token(token.start, token.end, word))
    return tokens


def parse_statement(sql: str) -> Any:
    return postgast.unwrap_node(postgast.parse(sql).stmts[0].stmt)


def nodes(tree: Any) -> Iterator[Any]:
    return (node for _, node in postgast.walk(tree))


def names(parts: Any) -> list[str]:
    return [part.string.sval for part in parts]


def qualifiers(tokens: list[Token]) -> Iterator[tuple[Token, Token]]:
    """Each name that a dot follows, with the dot."""
    return ((name, dot) for name, dot in pairwise(tokens) if dot.word == b".")


def into_bucket(sql: str) -> str:
    """Drops `public.` from the names of relations, which the search path then finds in the bucket.

    Types and functions do live in `public`, and keep it. Every word stays on its line.
    """
    tree, tokens, data = parse_statement(sql), tokenize(sql), bytearray(sql.encode())
    shared = {node.location for node in nodes(tree) if isinstance(node, pg.TypeName | pg.FuncCall)}
    edits = [
        (token, b"")
        for name, dot in qualifiers(tokens)
        if name.word == b"public" and name.start not in shared
        for token in (name, dot)
    ]
    literals = _relation_literals(tree)
    edits += [(t, _PUBLIC_IN_LITERAL.sub(rb"\1", t.word)) for t in tokens if t.start in literals]
    for token, replacement in sorted(edits, key=lambda edit: -edit[0].start):
        # The space keeps `TABLE"public".t` from becoming one word.
        joins = not replacement and data[token.start - 1 : token.start].isalnum() and token.word != b"."
        data[token.start : token.end] = b" " if joins else replacement
    return data.decode()


def _relation_literals(tree: Any) -> set[int]:
    """Where strings that name a relation begin, as in nextval('s') and 's'::regclass."""
    found = set()
    for node in nodes(tree):
        if isinstance(node, pg.FuncCall) and node.args and names(node.funcname)[-1] in _TAKES_RELATION:
            argument = node.args[0]
        elif isinstance(node, pg.TypeCast) and names(node.type_name.names)[-1] == "regclass":
            argument = node.arg
        else:
            continue
        while argument.HasField("type_cast"):
            argument = argument.type_cast.arg
        if argument.a_const.HasField("sval"):
            found.add(argument.a_const.location)
    return found


def same_statement(one: str, other: str) -> bool:
    """Whether they differ in no more than layout, comments, letter case, quoting and `public.`."""
    return one == other or _essence(one) == _essence(other)


def _essence(sql: str) -> list[bytes]:
    tokens = tokenize(sql)
    literals = _relation_literals(parse_statement(sql))
    noise = {token for pair in qualifiers(tokens) if pair[0].word == b"public" for token in pair}
    return [
        token.word.lower() if token.start in literals and b'"' not in token.word else token.word
        for token in tokens
        if token not in noise
    ]
