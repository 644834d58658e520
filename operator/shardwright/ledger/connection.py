"""Admin connections, set up so that what they do depends on no server setting."""

from typing import Any

import psycopg
from psycopg import sql
from psycopg.abc import Params, QueryNoTemplate

Connection = psycopg.Connection[tuple[Any, ...]]

# A peer that has vanished is noticed in about ten seconds, not in the kernel's quarter of an hour.
DEAD_PEER_OPTIONS: dict[str, Any] = {
    "connect_timeout": 5,
    "keepalives_idle": 4,
    "keepalives_interval": 2,
    "keepalives_count": 3,
}

_SETTINGS = {
    "search_path": "",
    "statement_timeout": "60s",
    "lock_timeout": "5s",
    "idle_in_transaction_session_timeout": "60s",
    "idle_session_timeout": "0",
    "default_transaction_isolation": "read committed",
    "default_transaction_read_only": "off",
    "standard_conforming_strings": "on",
    "quote_all_identifiers": "off",
    "jit": "off",
    "tcp_keepalives_idle": "10",
    "tcp_keepalives_interval": "5",
    "tcp_keepalives_count": "3",
    # How values are written as text, which checksums depend on.
    "DateStyle": "ISO, YMD",
    "IntervalStyle": "postgres",
    "TimeZone": "UTC",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "lc_monetary": "C",
    "xmloption": "content",
    "array_nulls": "on",
    # Some statements hold a password.
    "log_statement": "none",
    "log_min_error_statement": "panic",
    "log_min_duration_statement": "-1",
    "log_min_duration_sample": "-1",
    "log_transaction_sample_rate": "0",
}


def connect(
    conninfo: str, name: str = "shardwright", settings: dict[str, str] | None = None, **options: Any
) -> Connection:
    """An autocommit connection to a primary. `settings` override the server's; `options` go to libpq."""
    startup = " ".join(
        f"-c {setting}=" + value.replace(" ", r"\ ")
        for setting, value in (_SETTINGS | (settings or {})).items()
    )
    defaults: dict[str, Any] = {
        "target_session_attrs": "primary",
        "client_encoding": "UTF8",
        "tcp_user_timeout": 30_000,
    }
    conn = psycopg.connect(
        conninfo,
        autocommit=True,
        application_name=name,
        options=startup,
        **(DEAD_PEER_OPTIONS | defaults | options),
    )
    if conn.info.server_version >= 170000:  # older servers refuse the setting
        conn.execute("SET transaction_timeout = 0")
    return conn


def scalar(conn: Connection, query: QueryNoTemplate, params: Params | None = None) -> Any:
    """The first column of the first row, or None if there is no row."""
    row = conn.execute(query, params).fetchone()
    return row[0] if row else None


def confirmed(conn: Connection, patience: float = 5.0) -> bool:
    """Whether all that this connection has seen committed would survive a failover."""
    return bool(scalar(conn, sql.SQL("SELECT shardwright.confirmed({} * interval '1s')").format(patience)))
