"""A cluster of plain servers, set up as the operator would set up its shards."""

import re
import shutil
import uuid
from contextlib import contextmanager
from itertools import count

import psycopg
from psycopg import sql

from shardwright.keys import KeySpec, schema_name
from shardwright.ledger.connection import connect
from shardwright.ledger.directory import Shard
from shardwright.ledger.founding import found
from shardwright.ledger.install import install, set_shards
from shardwright.ledger.survey import take_survey
from tests.support.servers import PASSWORDS, Server, conninfo, give_to_server, server_directory


class Fleet:
    def __init__(self, directory, template, key=None, standbys=False, settings=None):
        self.id = uuid.uuid4()
        self.key = key or KeySpec("tenant_id")
        self.directory = directory
        self.template = template
        self.replicated = standbys
        self.settings = settings
        self.primaries = {}
        self.standbys = {}
        self.capacity = {}
        self._serial = count()

    def _new_directory(self, name):
        return self.directory / f"{name}-{next(self._serial)}"

    def start_server(self, name):
        """A blank server, with no ledger."""
        self.primaries[name] = Server(self._new_directory(name), self.template, self.settings).start()

    def grow(self, shards):
        """Adds shards that own nothing, up to this many."""
        for name in (f"main-{index}" for index in range(shards)):
            if name not in self.primaries:
                self.start_server(name)
                install(self.conninfo(name), self.id, name, self.key, PASSWORDS)
                if self.replicated:
                    self.add_standby(name)
        self.publish_addresses()

    def publish_addresses(self, **ports):
        shards = [
            Shard(
                name,
                "127.0.0.1",
                ports.get(name, server.port),
                "main",
                self.replicated,
                self.capacity.get(name),
            )
            for name, server in self.primaries.items()
        ]
        for name in self.primaries:
            with self.admin(name) as conn:
                set_shards(conn, shards)

    def found(self, layout):
        conns = {name: self.admin(name) for name in self.primaries}
        try:
            found(conns, layout)
        finally:
            for conn in conns.values():
                conn.close()

    def add_standby(self, name):
        self.standbys[name] = self.primaries[name].add_standby(self._new_directory(name))

    def fail_over(self, name, new_standby=True):
        """Crashes the primary, and puts its standby at the same address."""
        old = self.primaries[name]
        old.stop()
        self.primaries[name] = self.standbys.pop(name)
        self.primaries[name].promote(old.port)
        shutil.rmtree(old.directory)
        if new_standby:
            self.add_standby(name)

    def lose_standby(self, name):
        """As Patroni would: the primary goes on alone."""
        self.standbys.pop(name).stop()
        self.primaries[name].set("synchronous_standby_names", "")

    def conninfo(self, name, user="postgres"):
        return conninfo(self.primaries[name].port, user)

    @property
    def conninfos(self):
        return {name: self.conninfo(name) for name in self.primaries}

    @property
    def uri(self):
        """What an application gives the smart client."""
        return self.conninfo("main-0", "app")

    def admin(self, name):
        return connect(self.conninfo(name), "test")

    def connect(self, name, user="app", autocommit=True):
        return psycopg.connect(self.conninfo(name, user), autocommit=autocommit)

    def query(self, name, statement, params=None):
        with self.admin(name) as conn:
            cursor = conn.execute(statement, params)
            return cursor.fetchall() if cursor.description else None

    def survey(self):
        return take_survey(self.conninfos)

    @property
    def layout(self):
        return self.survey().map.layout

    def keys_in(self, bucket, how_many=1):
        shard_map = self.survey().map
        keys = (key for key in count(1) if shard_map.bucket_of(key) == bucket)
        return [next(keys) for _ in range(how_many)]

    def in_buckets(self, statements, buckets=None, user="app_owner"):
        """Runs SQL in each bucket directly, as no migration would allow."""
        for bucket, shard in self.layout.items():
            if buckets is None or bucket in buckets:
                with self.connect(shard, user) as conn, conn.transaction():
                    conn.execute(sql.SQL("SET search_path = {}, public").format(schema_name(bucket)))
                    conn.execute(statements)

    def close(self):
        for server in [*self.standbys.values(), *self.primaries.values()]:
            server.stop()


@contextmanager
def fleets(template, shows_logs=True):
    """Gives a function that makes fleets, and ends them all afterwards."""
    made = []

    def make(shards=2, buckets=4, owners=None, **options):
        """Bucket n has remainder n, and starts on shard n modulo `owners`. With no buckets, none is founded."""
        directory = root / str(len(made))
        directory.mkdir()
        give_to_server(directory)
        fleet = Fleet(directory, template, **options)
        made.append(fleet)
        fleet.grow(shards)
        if buckets:
            fleet.found([f"main-{bucket % (owners or shards)}" for bucket in range(buckets)])
        return fleet

    with server_directory() as root:
        try:
            yield make
        finally:
            for fleet in made:
                fleet.close()
            for log in sorted(root.glob("*/*.log")) if shows_logs else ():  # pytest shows them on failure
                lines = log.read_text(errors="replace").splitlines()
                complaints = [
                    line for line in lines if re.search("ERROR|FATAL|PANIC", line) and "MOVED" not in line
                ]
                print(f"--- {log.name}", *complaints[-8:], sep="\n")
