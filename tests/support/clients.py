"""AsyncCluster behind Cluster's interface, so that one test covers both."""

import asyncio
import inspect
import threading
from contextlib import contextmanager

import psycopg

from shardwright import AsyncCluster, Cluster


class Blocking:
    """Calls an async object's methods on an event loop in another thread, and waits for them."""

    def __init__(self, target, loop):
        vars(self).update(_target=target, _loop=loop)

    def __getattr__(self, name):
        value = getattr(self._target, name)
        return (lambda *args, **kwargs: self._call(value, args, kwargs)) if inspect.ismethod(value) else value

    def __setattr__(self, name, value):
        setattr(self._target, name, value)

    def __enter__(self):
        return self.__aenter__()

    def __exit__(self, *error):
        return self.__aexit__(*error)

    def _call(self, method, args, kwargs):
        async def call():
            result = method(*args, **kwargs)
            return await result if inspect.isawaitable(result) else result

        result = asyncio.run_coroutine_threadsafe(call(), self._loop).result()
        return Blocking(result, self._loop) if hasattr(result, "__aenter__") else result


@contextmanager
def clients(kind):
    """Gives a function that opens a client of this kind, "sync" or "async"."""
    loop, made = asyncio.new_event_loop(), []
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    def connect(uri, **options):
        options = {"timeout": 30} | options
        made.append(
            Cluster(uri, **options) if kind == "sync" else Blocking(AsyncCluster(uri, **options), loop)
        )
        made[-1].open()
        return made[-1]

    try:
        yield connect
    finally:
        for client in made:
            client.close()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        for task in asyncio.all_tasks(loop):
            task.cancel()
            loop.run_until_complete(asyncio.wait([task]))
        loop.close()


def one(client, query, params=None, **where):
    """The first value of a query that has a transaction to itself."""
    with client.transaction(**where) as conn:
        return conn.execute(query, params).fetchone()[0]


def port_of(client, **where):
    return one(client, "SELECT inet_server_port()", **where)


def is_async(conn):
    return isinstance(conn, psycopg.AsyncConnection)
