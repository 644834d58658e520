"""Where a statement belongs, judged by its text alone. What it leaves in the catalog is judged in rehearsal."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import postgast
from postgast import pg_query_pb2 as pg

from shardwright.schema.model import Scope
from shardwright.schema.tokens import names, nodes, parse_statement, qualifiers, tokenize

RESERVED_PREFIX = "shardwright_"

_COVERED = (
    "Migrations may hold tables that have the key column, their indexes, constraints and sequences, enums "
    "and extensions. Take it out of the file."
)
_NO_DATA = "Migrations change definitions only. Take it out, and read or write rows through the client."
_NO_GRANTS = "Roles app and app_owner get their rights by themselves. Take it out (pg_dump --no-privileges)."
_ONLY_PUBLIC = "Leave names unqualified, or in public."

# For each kind of object: its scope, and how many parts its name has without a schema.
_OBJECTS: dict[int, tuple[Scope, int]] = {
    pg.OBJECT_TABLE: ("bucket", 1),
    pg.OBJECT_INDEX: ("bucket", 1),
    pg.OBJECT_SEQUENCE: ("bucket", 1),
    pg.OBJECT_COLUMN: ("bucket", 2),
    pg.OBJECT_TABCONSTRAINT: ("bucket", 2),
    pg.OBJECT_TYPE: ("public", 1),
    pg.OBJECT_EXTENSION: ("public", 1),
}

_ALTERATIONS = {
    *(pg.AT_AddColumn, pg.AT_DropColumn, pg.AT_AlterColumnType, pg.AT_ColumnDefault),
    *(pg.AT_SetNotNull, pg.AT_DropNotNull, pg.AT_SetExpression, pg.AT_DropExpression),
    *(pg.AT_AddIdentity, pg.AT_SetIdentity, pg.AT_DropIdentity),
    *(pg.AT_AddConstraint, pg.AT_AlterConstraint, pg.AT_ValidateConstraint, pg.AT_DropConstraint),
    *(pg.AT_SetStatistics, pg.AT_SetOptions, pg.AT_ResetOptions, pg.AT_SetStorage, pg.AT_SetCompression),
    *(pg.AT_SetRelOptions, pg.AT_ResetRelOptions, pg.AT_ClusterOn, pg.AT_DropCluster),
    *(pg.AT_ReplicaIdentity, pg.AT_SetLogged),
}
_ALTERATION_NAMES = {
    "Trig": "ENABLE or DISABLE TRIGGER",
    "Rule": "ENABLE or DISABLE RULE",
    "RowSecurity": "ROW LEVEL SECURITY",
    "Partition": "ATTACH or DETACH PARTITION",
    "Inherit": "INHERIT",
    "UnLogged": "SET UNLOGGED",
    "TableSpace": "SET TABLESPACE",
    "AccessMethod": "SET ACCESS METHOD",
    "Owner": "OWNER TO among other changes",
}

# Settings that leave the resulting schema as it is: at any value, or at those listed.
_ANY_VALUE = {
    *("statement_timeout", "lock_timeout", "transaction_timeout", "idle_in_transaction_session_timeout"),
    *("client_encoding", "client_min_messages", "escape_string_warning", "check_function_bodies"),
    *("xmloption", "row_security", "work_mem", "maintenance_work_mem", "synchronous_commit"),
}
_USUAL_VALUES = {
    "search_path": {"", "public", "pg_catalog", "$user"},
    "standard_conforming_strings": {"on", "true"},
    "default_tablespace": {"", "pg_default"},
    "default_table_access_method": {"heap"},
    "default_with_oids": {"off", "false"},
}

_COMMAND_WORDS = re.compile(
    r"(create|alter|drop|comment on) (or replace )?"
    r"((constraint|default|event|foreign|materialized|recursive|temp|temporary|text|unique|unlogged) )*\w+|\w+"
)


class UnsupportedError(Exception):
    def __init__(self, what: str, advice: str = _COVERED) -> None:
        super().__init__(f"{what} is not supported. {advice}")


def scope_of(sql: str) -> Scope | None:
    """None for a statement that means nothing here, such as BEGIN. Raises UnsupportedError."""
    tree = parse_statement(sql)
    if _is_ceremony(tree):
        return None
    scope = _sort(tree, _command(sql))
    for name, _ in qualifiers(tokenize(sql)):
        if re.fullmatch(rb"bucket_\d+|shardwright|pg_temp\w*", name.word):
            _require_public([name.word.decode()])
    for node in nodes(tree):
        _check_part(node)
    return scope


def _command(sql: str) -> str:
    found = _COMMAND_WORDS.match(b" ".join(token.word for token in tokenize(sql)[:8]).decode())
    return found[0].upper() if found else "This statement"


def _is_ceremony(tree: Any) -> bool:
    match tree:
        case pg.TransactionStmt():
            return tree.kind in (pg.TRANS_STMT_BEGIN, pg.TRANS_STMT_START, pg.TRANS_STMT_COMMIT)
        case pg.VariableSetStmt():
            _check_setting(tree.name, [argument.a_const.sval.sval for argument in tree.args])
            return True
        case pg.SelectStmt() if len(tree.target_list) == 1 and not tree.from_clause:
            call = tree.target_list[0].res_target.val.func_call
            constants = [arg.a_const.sval.sval for arg in call.args if arg.HasField("a_const")]
            if names(call.funcname)[-1:] != ["set_config"] or len(constants) != 3:
                return False
            _check_setting(constants[0], [value.strip(' "') for value in constants[1].split(",")])
            return not tree.HasField("into_clause") and not tree.HasField("with_clause")
        case pg.AlterTableStmt():
            return all(command.alter_table_cmd.subtype == pg.AT_ChangeOwner for command in tree.cmds)
        case pg.CreateSchemaStmt():
            return tree.schemaname == "public" and not tree.schema_elts
        case pg.CommentStmt():
            return bool(tree.objtype == pg.OBJECT_SCHEMA and tree.object.string.sval == "public")
    return isinstance(tree, pg.AlterOwnerStmt | pg.ConstraintsSetStmt)


def _check_setting(name: str, values: list[str]) -> None:
    name = name.lower()
    if name in _ANY_VALUE or not name:  # RESET ALL has no name
        return
    if name not in _USUAL_VALUES:
        raise UnsupportedError(f"SET {name}", "Take it out of the file.")
    if unusual := [value for value in values if value.lower() not in _USUAL_VALUES[name]]:
        raise UnsupportedError(f"SET {name} to {unusual[0]}", "Take it out of the file.")


def _sort(tree: Any, command: str) -> Scope:
    match tree:
        case pg.CreateStmt() if tree.HasField("partspec") or tree.HasField("partbound"):
            raise UnsupportedError(f'Partitioned table "{tree.relation.relname}"', "Make it a plain table.")
        case pg.CreateStmt() if tree.inh_relations:
            raise UnsupportedError(f'INHERITS on table "{tree.relation.relname}"', "Make it a plain table.")
        case pg.IndexStmt() | pg.DropStmt() if tree.concurrent:
            raise UnsupportedError(
                f"{command} CONCURRENTLY",
                "Leave out CONCURRENTLY: only one bucket per shard waits at a time.",
            )
        case pg.CreateStmt() | pg.IndexStmt() | pg.CreateSeqStmt() | pg.AlterSeqStmt():
            return "bucket"
        case pg.AlterTableStmt() if tree.objtype in (pg.OBJECT_TABLE, pg.OBJECT_INDEX, pg.OBJECT_SEQUENCE):
            return "bucket"
        case pg.CreateEnumStmt() | pg.AlterEnumStmt():
            _require_public(names(tree.type_name)[:-1])
            return "public"
        case pg.CreateExtensionStmt() | pg.AlterExtensionStmt():
            options = [option.def_elem for option in tree.options]
            if tree.extname != "plpgsql":
                _require_public([option.arg.string.sval for option in options if option.defname == "schema"])
            return "public"
        case pg.DropStmt() if tree.remove_type in _OBJECTS:
            if any(target.string.sval == "plpgsql" for target in tree.objects):
                raise UnsupportedError(
                    "DROP EXTENSION plpgsql", "The ledger needs it. Take it out of the file."
                )
            return _sort_named(tree.remove_type, tree.objects)
        case pg.CommentStmt() if tree.objtype in _OBJECTS:
            return _sort_named(tree.objtype, [tree.object])
        case pg.RenameStmt() if tree.rename_type in _OBJECTS:
            return _sort_named(tree.rename_type, [tree.object])
        case pg.CreateTableAsStmt() if tree.objtype == pg.OBJECT_TABLE:
            raise UnsupportedError("CREATE TABLE AS", _NO_DATA)
        case pg.AlterObjectSchemaStmt():
            raise UnsupportedError(f"{command} SET SCHEMA", _ONLY_PUBLIC)
        case pg.CompositeTypeStmt() | pg.CreateRangeStmt():
            raise UnsupportedError("CREATE TYPE of anything but an enum")
        case pg.GrantStmt() | pg.GrantRoleStmt() | pg.AlterDefaultPrivilegesStmt():
            raise UnsupportedError(command, _NO_GRANTS)
    if command in ("SELECT", "WITH", "INSERT", "UPDATE", "DELETE", "MERGE", "COPY", "TRUNCATE"):
        raise UnsupportedError(command, _NO_DATA)
    raise UnsupportedError(command)


def _sort_named(kind: int, targets: Any) -> Scope:
    scope, parts = _OBJECTS[kind]
    for target in targets:
        _require_public(names(target.type_name.names or target.list.items)[:-parts])
    return scope


def _require_public(schemas: list[str]) -> None:
    for schema in schemas:
        if schema not in ("", "public"):
            raise UnsupportedError(f'Schema "{schema}"', _ONLY_PUBLIC)


def _check_part(node: Any) -> None:
    match node:
        case pg.RangeVar():
            _require_public([node.catalogname, node.schemaname])
            if kind := {"u": "UNLOGGED", "t": "TEMPORARY"}.get(node.relpersistence):
                raise UnsupportedError(
                    f'{kind} "{node.relname}"', f"It would not move with its bucket. Leave out {kind}."
                )
        case pg.DefElem(defname="sequence_name"):
            _require_public(names(node.arg.list.items)[:-1])
        case pg.AlterTableCmd() if node.subtype not in _ALTERATIONS:
            subtype = pg.AlterTableType.Name(node.subtype)
            words = next((words for part, words in _ALTERATION_NAMES.items() if part in subtype), subtype[3:])
            raise UnsupportedError(f"ALTER TABLE with {words}")
    for attribute in ("conname", "name", "subname", "newname"):
        name = getattr(node, attribute, None)
        if isinstance(name, str) and name.startswith(RESERVED_PREFIX):
            raise UnsupportedError(
                f'The name "{name}"', f"Names that begin with {RESERVED_PREFIX} belong to the row check."
            )


def check_key_kept(sql: str, column: str) -> None:
    """Refuses a statement that takes the key column away, or gives it other values."""
    advice = "The key decides which bucket holds a row. Take it out of the file."
    for node in nodes(parse_statement(sql)):
        match node:
            case pg.RenameStmt(rename_type=pg.OBJECT_COLUMN) if node.subname == column:
                raise UnsupportedError(f'Renaming the key column "{column}"', advice)
            case pg.AlterTableCmd(subtype=pg.AT_DropColumn) if node.name == column:
                raise UnsupportedError(f'Dropping the key column "{column}"', advice)
            case pg.AlterTableCmd(subtype=pg.AT_SetExpression) if node.name == column:
                raise UnsupportedError(f'SET EXPRESSION on the key column "{column}"', advice)
            case pg.AlterTableCmd(subtype=pg.AT_AlterColumnType) if node.name == column:
                using = getattr(node, "def").column_def.raw_default
                if using.HasField("type_cast") and not using.type_cast.type_name.typmods:
                    using = using.type_cast.arg
                if using.WhichOneof("node") and names(using.column_ref.fields) != [column]:
                    raise UnsupportedError(f'USING on the key column "{column}"', "It could change keys.")


@dataclass(frozen=True)
class Needs:
    """What has to be arranged around a statement."""

    admin: bool = False
    relation: str = ""
    retyped: frozenset[str] = frozenset()
    """Columns of the relation that get another type."""
    plain_sequences: bool = False
    """Whether it sets the bounds or position of the relation's sequences."""


@lru_cache(maxsize=4096)
def needs_of(sql: str) -> Needs:
    match tree := parse_statement(sql):
        case pg.CreateExtensionStmt() | pg.AlterExtensionStmt():
            return Needs(admin=True)
        case pg.DropStmt(remove_type=pg.OBJECT_EXTENSION) | pg.CommentStmt(objtype=pg.OBJECT_EXTENSION):
            return Needs(admin=True)
        case pg.AlterSeqStmt():
            options = {option.def_elem.defname for option in tree.options}
            return Needs(relation=tree.sequence.relname, plain_sequences=options != {"owned_by"})
        case pg.AlterTableStmt():
            commands = list(postgast.find_nodes(tree, pg.AlterTableCmd))
            retyped = frozenset(each.name for each in commands if each.subtype == pg.AT_AlterColumnType)
            identity = any(each.subtype == pg.AT_SetIdentity for each in commands)
            return Needs(False, tree.relation.relname, retyped, identity or bool(retyped))
    return Needs()
