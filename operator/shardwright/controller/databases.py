"""The admin's way to each shard's primary. psycopg blocks, so every call runs in a thread."""

from collections.abc import Callable, Iterable
from typing import Concatenate, ParamSpec, TypeVar

from psycopg.conninfo import make_conninfo

from shardwright.controller.context import Pass
from shardwright.controller.credentials import Credentials
from shardwright.ledger.connection import Connection, connect
from shardwright.workloads import names
from shardwright.workloads.mover import admin_conninfo

P = ParamSpec("P")
T = TypeVar("T")


class Databases:
    """Holds at most one connection per shard, until the pass ends."""

    def __init__(self, run: Pass, credentials: Credentials) -> None:
        self._run = run
        self._password = credentials.passwords[names.ADMIN_ROLE]
        self._connections: dict[str, Connection] = {}

    def conninfo(self, shard: str) -> str:
        in_a_pod = admin_conninfo(self._run.cluster, shard)
        return make_conninfo(in_a_pod, password=self._password, sslrootcert=str(self._run.memory.ca_file))

    def conninfos(self, shards: Iterable[str]) -> dict[str, str]:
        return {shard: self.conninfo(shard) for shard in shards}

    async def connection(self, shard: str) -> Connection:
        if shard not in self._connections:
            self._connections[shard] = await self._run.in_thread(connect, self.conninfo(shard))
        return self._connections[shard]

    async def on(
        self, shard: str, call: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self._run.in_thread(call, await self.connection(shard), *args, **kwargs)

    def close(self) -> None:
        for connection in self._connections.values():
            connection.close()
