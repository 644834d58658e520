"""What the application asked for, checked once. No message here repeats the URI, which holds a password."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import psycopg
from psycopg import IsolationLevel
from psycopg.conninfo import conninfo_to_dict

from shardwright.client.errors import ConfigurationError
from shardwright.ledger.connection import DEAD_PEER_OPTIONS
from shardwright.ledger.directory import Shard

_DEFAULTS = DEAD_PEER_OPTIONS | {"tcp_user_timeout": 30_000, "fallback_application_name": "shardwright"}
_PSYCOPG_OPTIONS = {"context", "cursor_factory", "prepare_threshold", "row_factory"}
_LEVELS = {level.name.replace("_", " "): level for level in IsolationLevel}


@dataclass(frozen=True)
class Settings:
    options: Mapping[str, Any] = field(repr=False)
    timeout: float
    min_size: int
    max_size: int
    max_lifetime: float
    refresh_interval: float
    configure: Callable[[Any], Any] | None

    def __post_init__(self) -> None:
        for name in ("timeout", "max_size", "max_lifetime", "refresh_interval"):
            require_positive(name, getattr(self, name))
        if not 0 <= self.min_size <= self.max_size:
            raise ConfigurationError(f"min_size must be from 0 to max_size ({self.max_size})")

    def options_for(self, shard: Shard | None) -> dict[str, Any]:
        """The arguments of psycopg's connect(), for a shard or else for the seed."""
        options = {**self.options, "autocommit": True, "target_session_attrs": "primary"}
        if shard:
            options.pop("hostaddr", None)
            options |= {"host": shard.host, "port": shard.port}
        return options


def require_positive(name: str, value: object) -> None:
    if not (isinstance(value, int | float) and value > 0):
        raise ConfigurationError(f"{name} must be a number above 0, not {value!r}")


def connection_options(uri: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    known = _PSYCOPG_OPTIONS | {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
    if unknown := sorted(overrides.keys() - known):
        raise ConfigurationError(f"unknown option {', '.join(unknown)}: check its spelling, or remove it")
    options = None
    if isinstance(uri, str):
        with suppress(psycopg.Error, UnicodeError):
            options = conninfo_to_dict(uri.strip())
    if options is None or _has_stray_password(options):
        raise ConfigurationError(
            "the URI is not a valid connection string: use `shards-uri` from the cluster's Secret, "
            "and percent-encode any special characters in a password"
        )
    return _DEFAULTS | options | {name: value for name, value in overrides.items() if value is not None}


def _has_stray_password(options: Mapping[str, Any]) -> bool:
    """A bare @ or / in a password spills the rest of it into fields that libpq's errors quote."""
    address = f"{options.get('host', '')} {options.get('dbname', '')}"
    return "@" in address or not re.fullmatch("[0-9,]*", options.get("port", ""))


def begin_statement(isolation_level: IsolationLevel | str | None, read_only: bool | None) -> str:
    words = ["BEGIN"]
    if isolation_level is not None:
        name = isolation_level.name if isinstance(isolation_level, IsolationLevel) else str(isolation_level)
        if (level := name.upper().replace("_", " ")) not in _LEVELS:
            raise ConfigurationError(f"isolation_level must be one of {', '.join(_LEVELS)}, not {name!r}")
        words.append(f"ISOLATION LEVEL {level}")
    if read_only is not None:
        words.append("READ ONLY" if read_only else "READ WRITE")
    return " ".join(words)
