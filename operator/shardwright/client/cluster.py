"""The two faces of the client: one for threads and one for asyncio."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Generic, Self, TypeVar, cast

from psycopg import AsyncConnection, Connection, IsolationLevel
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from shardwright.client.connection import AsyncShardConnection, ShardConnection
from shardwright.client.engine import Engine
from shardwright.client.errors import ConfigurationError
from shardwright.client.pools import Driver
from shardwright.client.settings import Settings, connection_options
from shardwright.keys import Key
from shardwright.routing.runtime import Tasks, Threads, run_blocking

Hook = TypeVar("Hook", bound=Callable[[Any], Any])


class _Client(Generic[Hook]):
    def __init__(
        self,
        uri: str,
        *,
        timeout: float = 60.0,
        min_size: int = 1,
        max_size: int = 10,
        max_lifetime: float = 1800.0,
        refresh_interval: float = 2.0,
        configure: Hook | None = None,
        **options: Any,
    ) -> None:
        """Connects on entering `with`, on `open()`, or on first use.

        :param uri: reaches any primary, as the Secret's `shards-uri` does. Its options hold for every shard.
        :param timeout: seconds that a transaction may wait to begin. The default outlasts a failover.
        :param min_size: connections kept open to each shard.
        :param max_size: the most transactions at once on each shard.
        :param max_lifetime: seconds after which a connection is replaced.
        :param refresh_interval: seconds between background reads, each of one shard's ledger.
        :param configure: called with each new connection, for example to register that shard's types.
        :param options: further arguments of psycopg's `connect()`, such as `row_factory` or `sslrootcert`.
        """
        options = connection_options(uri, options)
        settings = Settings(options, timeout, min_size, max_size, max_lifetime, refresh_interval, configure)
        self._engine = Engine(settings, self._driver(configure))

    def _driver(self, configure: Hook | None) -> Driver:
        raise NotImplementedError


class Cluster(_Client[Callable[[Connection[Any]], object]]):
    """A sharded cluster, to be shared by all of a process's threads."""

    def _driver(self, configure: object) -> Driver:
        if inspect.iscoroutinefunction(configure):
            raise ConfigurationError("an async `configure` needs AsyncCluster: give Cluster a plain function")
        return Driver(Threads(), ShardConnection, ConnectionPool)

    def open(self) -> None:
        run_blocking(self._engine.open())

    def close(self) -> None:
        """Transactions that have begun may still finish."""
        run_blocking(self._engine.close())

    def __enter__(self) -> Self:
        self.open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def bucket_of(self, key: Key) -> int:
        return run_blocking(self._engine.bucket_of(key))

    @contextmanager
    def transaction(
        self,
        key: Key | None = None,
        *,
        bucket: int | None = None,
        isolation_level: IsolationLevel | str | None = None,
        read_only: bool | None = None,
        timeout: float | None = None,
    ) -> Iterator[Connection[Any]]:
        """A connection in a transaction in the key's bucket. The block runs once, and commits as it ends."""
        begun = run_blocking(self._engine.begin(key, bucket, isolation_level, read_only, timeout))
        try:
            yield cast(Connection[Any], begun.conn)
        except BaseException as error:
            if not run_blocking(begun.abandon(error)):
                raise
        else:
            run_blocking(begun.commit())


class AsyncCluster(_Client[Callable[[AsyncConnection[Any]], Awaitable[object]]]):
    """A sharded cluster, to be shared by the tasks of one event loop."""

    def _driver(self, configure: object) -> Driver:
        return Driver(Tasks(), AsyncShardConnection, AsyncConnectionPool)

    async def open(self) -> None:
        await self._engine.open()

    async def close(self) -> None:
        """Transactions that have begun may still finish."""
        await self._engine.close()

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def bucket_of(self, key: Key) -> int:
        return await self._engine.bucket_of(key)

    @asynccontextmanager
    async def transaction(
        self,
        key: Key | None = None,
        *,
        bucket: int | None = None,
        isolation_level: IsolationLevel | str | None = None,
        read_only: bool | None = None,
        timeout: float | None = None,  # noqa: ASYNC109 (it bounds the beginning, not the block)
    ) -> AsyncIterator[AsyncConnection[Any]]:
        """A connection in a transaction in the key's bucket. The block runs once, and commits as it ends."""
        begun = await self._engine.begin(key, bucket, isolation_level, read_only, timeout)
        try:
            yield cast(AsyncConnection[Any], begun.conn)
        except BaseException as error:
            if not await begun.abandon(error):
                raise
        else:
            await begun.commit()
