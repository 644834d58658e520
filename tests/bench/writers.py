"""Closed-loop writers on the smart client, each in its own process, which time every transaction."""

import multiprocessing
import time
from contextlib import contextmanager
from itertools import count

from shardwright import Cluster

_processes = multiprocessing.get_context("forkserver")


def _write(uri, keys, tables, rest, options, started, stopping, results):
    times, errors = [], []
    with Cluster(uri, **options) as cluster:
        for turn in count():
            key, table = keys[turn % len(keys)], f"t{turn % tables}"
            begun = time.monotonic()
            try:
                with cluster.transaction(key=key) as conn:
                    insert = f"INSERT INTO {table} (tenant_id, note) VALUES (%s, 'new') RETURNING id"
                    [(row,)] = conn.execute(insert, [key])
                    conn.execute(f"UPDATE {table} SET amount = amount + 1 WHERE id = %s", [row])
            except Exception as error:
                errors.append(repr(error))
            times.append((begun, time.monotonic()))
            if turn == 100:
                started.release()
            if turn % 16 == 0 and stopping.is_set():
                break
            time.sleep(rest)
    results.put((times, errors))


class Log:
    def __init__(self):
        self.times = []
        """Each transaction's start and end, by the monotonic clock."""
        self.by_writer = []
        self.errors = []

    def latencies(self, start, end):
        return [ended - begun for begun, ended in self.times if begun >= start and ended <= end]


@contextmanager
def writing(uri, keys, tables, writers=1, rest=0.0, **options):
    """The log is filled when the block ends."""
    started, stopping, results, log = _processes.Semaphore(0), _processes.Event(), _processes.Queue(), Log()
    arguments = (uri, keys, tables, rest, options, started, stopping, results)
    processes = [_processes.Process(target=_write, args=arguments, daemon=True) for _ in range(writers)]
    for process in processes:
        process.start()
    for _ in processes:
        assert started.acquire(timeout=60)
    try:
        yield log
    finally:
        stopping.set()
        for _ in processes:
            times, errors = results.get(timeout=120)
            log.times += times
            log.by_writer.append(times)
            log.errors += errors
        log.times.sort()
