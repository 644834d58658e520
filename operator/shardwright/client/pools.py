"""One pool of connections for each shard in the atlas."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from types import SimpleNamespace
from typing import Any
from uuid import UUID

import psycopg
from psycopg import sql
from psycopg.pq import TransactionStatus
from psycopg_pool import AsyncConnectionPool, ConnectionPool, PoolClosed, PoolTimeout

from shardwright.client.connection import AnyConnection, query_alone, seal, send
from shardwright.client.settings import Settings
from shardwright.ledger.directory import Shard
from shardwright.routing.atlas import Atlas
from shardwright.routing.runtime import Runtime, settle

RECONNECT_INTERVAL = 0.25
"""Replaces the pool's growing back-off, which would outlast a failover by many seconds."""

_READ_IDENTITY = "SELECT cluster_id || ' ' || shard FROM shardwright.identity"
_BORROW_TIMEOUT = 0.1
_CLOSE_TIMEOUT = 0.5


@dataclass(frozen=True)
class Driver:
    """The blocking or the async form of everything that has both."""

    runtime: Runtime
    connection: type[AnyConnection]
    pool: type[ConnectionPool[Any]] | type[AsyncConnectionPool[Any]]


class ShardPool:
    def __init__(self, shard: Shard, atlas: Atlas, settings: Settings, driver: Driver) -> None:
        self.shard = shard
        self.failure: Exception | None = None
        """Why the latest try at connecting failed, which psycopg's pool only logs."""
        self._atlas = atlas
        self._settings = settings
        self._driver = driver
        self._drained_at = 0.0
        connector: Any = SimpleNamespace(connect=driver.runtime.callback(self._connect))
        self._pool: Any = driver.pool(
            connection_class=connector,
            name=shard.name,
            min_size=settings.min_size,
            max_size=settings.max_size,
            max_lifetime=settings.max_lifetime,
            reconnect_timeout=RECONNECT_INTERVAL,
            num_workers=2,
            open=driver.pool is ConnectionPool,
        )

    async def open(self) -> None:
        await settle(self._pool.open())

    async def close(self) -> None:
        await settle(self._pool.close(_CLOSE_TIMEOUT))

    async def take(self, seconds: float) -> AnyConnection:
        conn: AnyConnection = await settle(self._pool.getconn(seconds))
        return conn

    async def give_back(self, conn: AnyConnection) -> None:
        """Rolls back what is open. A connection in any doubtful state is replaced."""
        try:
            if conn.status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
                with suppress(psycopg.Error):
                    await send(conn, "ROLLBACK")
        finally:
            broken = conn.broken
            if conn.status != TransactionStatus.IDLE:
                await settle(conn.close())
            await settle(self._pool.putconn(conn))
        if broken:
            await self.distrust_peers_of(conn)

    async def distrust_peers_of(self, conn: AnyConnection) -> None:
        """Replaces the connections that are as old as a dead one, since finding each out can take seconds."""
        if conn.opened_at > self._drained_at and not self._pool.closed:
            self._drained_at = monotonic()
            await settle(self._pool.drain())

    async def _connect(self, _conninfo: str) -> AnyConnection:
        conn = None
        try:
            conn = await connect(self.shard, self._atlas, self._settings, self._driver)
            if self._settings.configure:
                await settle(self._settings.configure(conn))
                await settle(conn.commit())
            await seal(conn)
        except BaseException as error:
            if isinstance(error, Exception):
                self.failure = error
            if conn:
                await settle(conn.close())
            raise
        self.failure = None
        return conn


async def connect(shard: Shard | None, atlas: Atlas, settings: Settings, driver: Driver) -> AnyConnection:
    """A connection to the seed, or to a server that has proved to be this shard of this cluster."""
    connecting: Any = driver.connection.connect(**settings.options_for(shard))
    conn: AnyConnection = await settle(connecting)
    try:
        if shard:
            cluster_id, name = str(await send(conn, _READ_IDENTITY)).split(" ", 1)
            atlas.check_identity(UUID(cluster_id), name, shard.name)
    except BaseException:
        await settle(conn.close())
        raise
    return conn


class Pools:
    def __init__(self, atlas: Atlas, settings: Settings, driver: Driver) -> None:
        self._atlas = atlas
        self._settings = settings
        self._driver = driver
        self._pools: dict[str, ShardPool] = {}
        self._leaving: set[ShardPool] = set()
        self._closed = False
        self._lock = threading.Lock()

    async def of(self, shard: str) -> ShardPool:
        if shard not in self._pools:
            await self.follow_atlas()
        if pool := self._pools.get(shard):
            return pool
        raise PoolClosed(f"{shard} is no longer a shard of the cluster")

    async def follow_atlas(self) -> None:
        """Opens a pool as soon as its shard is known, so that it is warm when the first bucket arrives."""
        with self._lock:
            shards = {} if self._closed else self._atlas.shards
            kept = {name: p for name, p in self._pools.items() if _same_address(p.shard, shards.get(name))}
            gone = [pool for name, pool in self._pools.items() if name not in kept]
            new = {
                name: ShardPool(shard, self._atlas, self._settings, self._driver)
                for name, shard in shards.items()
                if name not in kept
            }
            self._pools = kept | new
            self._leaving.update(gone)
        for pool in new.values():
            await pool.open()
        for pool in gone:
            self._driver.runtime.spawn(self._dismiss(pool))

    async def _dismiss(self, pool: ShardPool) -> None:
        await pool.close()
        with self._lock:
            self._leaving.discard(pool)

    async def ask(self, shard: str | None, query: sql.Composable) -> str | None:
        """Falls back to a connection of its own, since a full pool must not keep the map from being read."""
        pool = await self.of(shard) if shard else None
        if pool:
            with suppress(PoolTimeout):
                conn = await pool.take(_BORROW_TIMEOUT)
                try:
                    return await query_alone(conn, query)
                finally:
                    await pool.give_back(conn)
        conn = await connect(pool.shard if pool else None, self._atlas, self._settings, self._driver)
        try:
            return await query_alone(conn, query)
        finally:
            await settle(conn.close())

    async def close(self) -> None:
        with self._lock:
            self._closed = True
            pools, self._pools = [*self._pools.values(), *self._leaving], {}
        for pool in pools:
            await pool.close()


def _same_address(shard: Shard, other: Shard | None) -> bool:
    return other is not None and (shard.host, shard.port) == (other.host, other.port)
