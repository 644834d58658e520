"""SQL that is kept in files."""

from functools import cache
from importlib.resources import files

from psycopg import sql


@cache
def load_sql(name: str, package: str = "shardwright.ledger") -> sql.SQL:
    """The text of `sql/<name>.sql` in a package."""
    return sql.SQL((files(package) / "sql" / f"{name}.sql").read_text(encoding="utf-8"))
