"""Applying migrations to a fleet, and looking at what they left."""

import re
import subprocess
from contextlib import contextmanager

from shardwright.keys import schema_name
from shardwright.schema import Migration, migrate
from tests.support.servers import bin_dir


def numbered(*texts):
    return [Migration(f"{number}.sql", text) for number, text in enumerate(texts, 1)]


def apply(fleet, *texts):
    return migrate(fleet.conninfos, numbered(*texts))


@contextmanager
def entered(fleet, bucket, user="app"):
    """A transaction in a bucket."""
    with fleet.connect(fleet.layout[bucket], user) as conn, conn.transaction():
        conn.execute("SELECT shardwright.enter(%s)", [bucket])
        yield conn


def in_bucket(fleet, bucket, statement, user="app"):
    """`{key}` in the statement stands for a key of the bucket."""
    if "{key}" in statement:
        statement = statement.format(key=fleet.keys_in(bucket)[0])
    with entered(fleet, bucket, user) as conn:
        cursor = conn.execute(statement)
        return cursor.fetchall() if cursor.description else None


def in_each(fleet, statement):
    return [in_bucket(fleet, bucket, statement) for bucket in sorted(fleet.layout)]


def pg_dump(conninfo, *options):
    return subprocess.check_output([bin_dir() / "pg_dump", "--schema-only", *options, conninfo], text=True)


def definitions(fleet):
    """The one text that pg_dump gives for every bucket, less its name, its rule and its id block."""
    dumps = set()
    for bucket, shard in fleet.layout.items():
        dump = pg_dump(fleet.conninfo(shard), "--schema", schema_name(bucket))
        dump = re.sub(
            r"^(--|\\).*\n|(?<=shardwright_key CHECK).*|(START WITH|M..VALUE) \d+|NO MINVALUE",
            "",
            dump,
            flags=re.M,
        )
        dumps.add(
            " ".join(dump.replace(schema_name(bucket) + ".", "").replace(schema_name(bucket), "").split())
        )
    assert len(dumps) == 1, "the buckets differ"
    return dumps.pop()


def scratch_databases(fleet):
    return fleet.query("main-0", "SELECT datname FROM pg_database WHERE datname LIKE 'shardwright%'")
