import subprocess
import sys
import traceback

import pytest

from shardwright import Cluster, ConfigurationError
from shardwright.client.settings import Settings, connection_options
from shardwright.client.transaction import is_refusal
from shardwright.ledger.directory import Shard


@pytest.mark.parametrize(
    "uri",
    [
        "postgresql://app:hunter2@[::1/app",
        "postgresql://app:hunter2%zz@127.0.0.1/app",
        "postgresql://app:x@hunter2@127.0.0.1/app",
        "postgresql://app:hunter2/x@127.0.0.1/app",
        "mysql://app:hunter2@127.0.0.1/app",
        "password=x hunter2",
        None,
    ],
)
def test_a_malformed_uri_is_refused_without_being_repeated(uri):
    with pytest.raises(ConfigurationError, match="not a valid connection string") as caught:
        Cluster(uri)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "option", [{"timeout": 0}, {"max_size": "3"}, {"min_size": 11}, {"ssl_mode": "x"}, {"autocommit": True}]
)
def test_a_bad_option_is_refused_by_name(option):
    with pytest.raises(ConfigurationError, match=next(iter(option))):
        Cluster("host=127.0.0.1", **option)


def test_options_carry_over_to_a_shard_and_only_the_address_changes():
    uri = "postgresql://app:p%40ss@seed:6000/app?sslmode=verify-full&hostaddr=127.0.0.1&connect_timeout=9\n"
    settings = Settings(connection_options(uri, {"sslrootcert": "ca.crt"}), 1, 1, 1, 1, 1, None)
    seed, shard = settings.options_for(None), settings.options_for(Shard("main-1", "shop-main-1", 5432))
    assert seed.pop("hostaddr") == "127.0.0.1"
    assert shard == seed | {"host": "shop-main-1", "port": 5432}
    wanted = {"password": "p@ss", "sslmode": "verify-full", "sslrootcert": "ca.crt", "connect_timeout": "9"}
    assert wanted.items() <= shard.items()
    assert "p@ss" not in repr(settings)


@pytest.mark.parametrize(
    ("sqlstate", "severity", "proves_rollback"),
    [
        ("23505", "ERROR", True),
        ("40001", "ERROR", True),
        ("40003", "ERROR", False),
        ("08007", "ERROR", False),
        ("58030", "ERROR", False),
        ("57P01", "FATAL", False),
        ("53100", "PANIC", False),
        (None, None, False),
    ],
)
def test_only_an_ordinary_error_proves_that_commit_failed(sqlstate, severity, proves_rollback):
    assert is_refusal(sqlstate, severity) is proves_rollback


@pytest.mark.parametrize(
    ("statement", "unwanted"),
    [
        ("import shardwright.placement", {"psycopg", "pydantic"}),
        ("from shardwright import *", {"kopf", "kubernetes", "pydantic"}),
    ],
)
def test_an_import_loads_only_what_it_needs(statement, unwanted):
    script = f"{statement}; import sys; print(*sys.modules)"
    assert not unwanted & set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
