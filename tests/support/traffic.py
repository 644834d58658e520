"""An application that remembers every write it was told had committed, and checks the cluster against that.

    with Traffic(uri, keys) as traffic:
        traffic.wait_for_progress()
        ...  # move buckets, kill things
        traffic.wait_for_progress()
    traffic.check()

Each run has an id and sees only its own rows, so several may use the same tables and keys.
"""

import random
import threading
import time
import uuid
from collections import Counter
from contextlib import contextmanager
from itertools import count, cycle

import psycopg
from psycopg import sql

from shardwright import Cluster, CommitUnknownError
from shardwright.keys import schema_name
from shardwright.ledger.directory import READ_DIRECTORY
from shardwright.ledger.errors import MOVED
from tests.support.wait import until

# Nothing makes a token or an id unique, so that a write applied twice, or an id given out twice, shows.
SCHEMA = """
CREATE TABLE writes (
    tenant_id bigint NOT NULL,
    id bigserial,
    run text NOT NULL,
    token uuid NOT NULL,
    row_id uuid PRIMARY KEY DEFAULT gen_random_uuid()
);
CREATE INDEX writes_by_tenant ON writes (tenant_id, run);
CREATE TABLE counters (
    tenant_id bigint NOT NULL,
    run text NOT NULL,
    total bigint NOT NULL,
    PRIMARY KEY (tenant_id, run)
);
"""

ENUM_SCHEMA = """
CREATE TYPE mood AS ENUM ('calm', 'busy');
ALTER TABLE writes ADD COLUMN mood mood NOT NULL DEFAULT 'calm';
"""
"""Optional: a migration to follow SCHEMA."""

LEVELS = ("READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE")

_INSERT = "INSERT INTO {writes} (tenant_id, run, token) VALUES (%(key)s, %(run)s, %(token)s)"
_COUNT = """INSERT INTO {counters} AS c VALUES (%(key)s, %(run)s, 1)
    ON CONFLICT (tenant_id, run) DO UPDATE SET total = c.total + 1"""
_READ = """SELECT (SELECT count(*) FROM {writes} WHERE tenant_id = %(key)s AND run = %(run)s),
    coalesce((SELECT total FROM {counters} WHERE tenant_id = %(key)s AND run = %(run)s), 0)"""

_CONFLICTS = (psycopg.errors.SerializationFailure, psycopg.errors.DeadlockDetected)
_FENCED = (
    psycopg.errors.InsufficientPrivilege,
    psycopg.errors.InvalidSchemaName,
    psycopg.errors.UndefinedTable,
)


class Traffic:
    """`workers` use the smart client, with `client_options`. The raw kinds keep no map, and try
    shards in turn: `stale_workers` through the gate, and `gateless_workers` around it, with qualified names.

    Each worker rests for `pause` seconds after a write and a read.
    """

    def __init__(
        self, uri, keys, workers=3, stale_workers=0, gateless_workers=0, pause=0.02, **client_options
    ):
        self.keys = list(keys)
        self.run = uuid.uuid4().hex[:8]
        self.acknowledged = {key: [] for key in self.keys}
        """Tokens by key."""
        self.unknown = set()
        """Tokens of writes whose commit had an unknown outcome."""
        self.errors = []
        self.stale_reads = []
        self.latencies = []
        """Seconds taken by each of the smart client's transactions that succeeded."""
        self.refusals = 0
        """How often a raw worker was turned away by a shard."""
        self._uri = uri
        self._pause = pause
        self._client_options = client_options
        self._kinds = ["smart"] * workers + ["stale"] * stale_workers + ["gateless"] * gateless_workers
        self._rounds = [0] * len(self._kinds)
        self._stopping = threading.Event()
        self._threads = []

    def __enter__(self):
        self.cluster = Cluster(self._uri, **self._client_options)
        self.cluster.open()
        self._threads = [
            threading.Thread(target=self._work, args=[index], daemon=True)
            for index in range(len(self._kinds))
        ]
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        """Lets each worker finish its transaction, and after a while makes any that still wait give up."""
        self._stopping.set()
        deadline = time.monotonic() + 20
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
        self.cluster.close()
        for thread in self._threads:
            thread.join(30)
            assert not thread.is_alive(), "a worker is stuck in a transaction"

    @property
    def writes(self):
        """How many writes have been acknowledged."""
        return sum(map(len, self.acknowledged.values()))

    def wait_for_progress(self, writes=1, keys=None, timeout=90):
        """Until each key has this many more acknowledged writes, and each worker has had a success."""
        wanted = {key: len(self.acknowledged[key]) + writes for key in keys or self.keys}
        rounds = list(self._rounds)

        def behind():
            lagging = [f"key {key}" for key, n in wanted.items() if len(self.acknowledged[key]) < n]
            return lagging + [f"worker {i}" for i, n in enumerate(rounds) if self._rounds[i] == n]

        try:
            until(lambda: not behind(), timeout=timeout)
        except AssertionError:
            raise AssertionError(f"no progress for {behind()}; last errors: {self.errors[-3:]}") from None

    def check(self, faults=False, id_blocks=True):
        """Stops the traffic, compares the cluster with the log, and returns how many writes it found.

        With `faults`, workers may have met errors and unknown outcomes. Without `id_blocks`, as when the
        tables were not made by a migration, an id need only be unique in its bucket.
        """
        self.stop()
        assert self.writes, f"nothing was written: {self.errors[:3]}"
        ids = []
        with Cluster(self._uri) as cluster:
            for key in self.keys:
                scope = None if id_blocks else cluster.bucket_of(key)
                ids += [(scope, row_id) for row_id in self._check_key(cluster, key)]
        assert len(set(ids)) == len(ids), f"ids given out twice: {_repeated(ids)}"
        assert not self.stale_reads, f"stale reads: {self.stale_reads[:5]}"
        assert faults or not self.errors, f"{len(self.errors)} errors, first: {self.errors[:3]}"
        return len(ids)

    def _check_key(self, cluster, key):
        with cluster.transaction(key=key, isolation_level="repeatable read", read_only=True) as conn:
            query = "SELECT id, token FROM writes WHERE tenant_id = %s AND run = %s"
            rows = conn.execute(query, [key, self.run]).fetchall()
            _, total = self._execute(conn, _READ, key).fetchone()
        tokens, acknowledged = [token for _, token in rows], set(self.acknowledged[key])
        lost, unasked = acknowledged - set(tokens), set(tokens) - acknowledged - self.unknown
        assert not lost, f"key {key} lost {len(lost)} of {len(acknowledged)} acknowledged writes"
        assert not _repeated(tokens), f"key {key} has writes applied twice: {_repeated(tokens)}"
        assert not unasked, f"key {key} has {len(unasked)} writes that were never acknowledged"
        assert total == len(rows), f"key {key} has {len(rows)} rows, but its counter says {total}"
        return [row_id for row_id, _ in rows]

    def _work(self, index):
        kind = self._kinds[index]
        way = _Smart(self) if kind == "smart" else _Raw(self, gated=kind == "stale")
        chance = random.Random(index)
        keys = cycle(chance.sample(self.keys, len(self.keys)))
        while not self._stopping.is_set():
            # A gate-skipper's snapshot could predate the bucket's arrival, except at READ COMMITTED.
            level = LEVELS[0] if kind == "gateless" else chance.choice(LEVELS)
            try:
                if self._persist(self._write, way, next(keys), level):
                    self._persist(self._read, way, chance.choice(self.keys), level)
                    self._rounds[index] += 1
            except Exception as error:
                self.errors.append(error)
                self._stopping.wait(0.1)
            self._stopping.wait(self._pause)
        way.close()

    def _persist(self, action, way, key, level):
        """Retries what an application would: conflicts, and a raw worker's refusals."""
        for attempt in count():
            try:
                action(way, key, level)
                return True
            except _CONFLICTS:
                pass
            except _RefusedError:
                self.refusals += 1
            if self._stopping.wait(min(attempt * 0.001, 0.1)):
                break
        return False

    def _write(self, way, key, level):
        token = uuid.uuid4()
        try:
            with way.transaction(key, level) as (conn, schema):
                self._execute(conn, _INSERT, key, schema, token)
                self._execute(conn, _COUNT, key, schema)
        except CommitUnknownError:
            self.unknown.add(token)
            raise
        self.acknowledged[key].append(token)

    def _read(self, way, key, level):
        at_least = len(self.acknowledged[key])
        with way.transaction(key, level) as (conn, schema):
            rows, total = self._execute(conn, _READ, key, schema).fetchone()
            if rows < at_least or rows != total:
                seen = f"{rows} rows and a counter of {total}, after {at_least} were acknowledged"
                self.stale_reads.append(f"key {key} at {level}, port {conn.info.port}: {seen}")

    def _execute(self, conn, statement, key, schema=(), token=None):
        tables = {name: sql.Identifier(*schema, name) for name in ("writes", "counters")}
        return conn.execute(
            sql.SQL(statement).format(**tables), {"key": key, "run": self.run, "token": token}
        )


class _RefusedError(Exception):
    pass


class _Smart:
    def __init__(self, traffic):
        self.traffic = traffic

    @contextmanager
    def transaction(self, key, level):
        started = time.monotonic()
        with self.traffic.cluster.transaction(key=key, isolation_level=level) as conn:
            yield conn, ()
        self.traffic.latencies.append(time.monotonic() - started)

    def close(self):
        pass


class _Raw:
    """Stays with the shard that last served a bucket until it refuses, and then tries the next."""

    def __init__(self, traffic, gated):
        self.traffic = traffic
        self.gated = gated
        self.conns = {}
        self.last_served = {}
        self.untried = {}

    @contextmanager
    def transaction(self, key, level):
        bucket = self.traffic.cluster.bucket_of(key)
        address = self.last_served.pop(bucket, None) or self._next_address(bucket)
        conn, committing = None, False
        try:
            conn = self._connection(address)
            conn.execute(f"BEGIN ISOLATION LEVEL {level}")
            if self.gated:
                conn.execute("SELECT shardwright.enter(%s::integer)", [bucket])
            yield conn, () if self.gated else (schema_name(bucket),)
            committing = True
            conn.execute("COMMIT")
        except psycopg.Error as error:
            if conn is None or conn.closed:
                # The shard may have been removed, which a worker with no map cannot know.
                self.conns.pop(address, None)
                raise (CommitUnknownError if committing else _RefusedError)(str(error)) from error
            conn.rollback()
            if error.sqlstate == MOVED or (isinstance(error, _FENCED) and not self.gated):
                raise _RefusedError from error
            self.last_served[bucket] = address
            raise
        self.last_served[bucket] = address

    def _connection(self, address):
        if address not in self.conns:
            conn = self._connect(host=address[0], port=address[1])
            if not conn.execute("SELECT to_regnamespace('shardwright')").fetchone()[0]:
                conn.close()
                raise psycopg.OperationalError("this shard has no ledger yet")
            self.conns[address] = conn
        return self.conns[address]

    def _connect(self, **address):
        return psycopg.connect(self.traffic._uri, autocommit=True, connect_timeout=2, **address)

    def _next_address(self, bucket):
        if not self.untried.get(bucket):
            self.untried[bucket] = self._read_addresses()
        return self.untried[bucket].pop()

    def _read_addresses(self):
        try:
            if "seed" not in self.conns:
                self.conns["seed"] = self._connect()
            [(directory,)] = self.conns["seed"].execute(READ_DIRECTORY)
            addresses = [(shard["host"], shard["port"]) for shard in directory["shards"]]
        except psycopg.Error:
            addresses = []
        if not addresses:
            if seed := self.conns.pop("seed", None):
                seed.close()
            raise _RefusedError
        return addresses

    def close(self):
        for conn in self.conns.values():
            conn.close()


def _repeated(values):
    return [value for value, times in Counter(values).items() if times > 1][:5]
