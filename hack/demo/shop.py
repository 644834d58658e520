"""The application: it knows its tenants and the smart client, and nothing of shards or moves."""

import random
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from uuid import UUID, uuid4

from shardwright import Cluster

TENANTS = range(1, 257)
WRITERS = 4
THINK_SECONDS = 0.03  # leaves a small machine some time for the move

LOAD = Path(__file__).with_name("load.sql").read_bytes()
PLACE_ORDER = Path(__file__).with_name("order.sql").read_bytes()
WHOLE_ORDERS = """
    SELECT reference FROM orders AS o
    WHERE tenant_id = %s
      AND EXISTS (SELECT FROM order_items WHERE tenant_id = o.tenant_id AND order_id = o.id)
"""


class Shop:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.loaded: list[UUID] = []
        self.acknowledged: list[UUID] = []
        self.latencies: list[float] = []
        self.errors: list[Exception] = []

    def load(self, tenant: int) -> None:
        with self._cluster.transaction(key=tenant) as conn:
            rows = conn.execute(LOAD, {"tenant": tenant}).fetchall()
        self.loaded += [reference for (reference,) in rows]

    @contextmanager
    def taking_orders(self) -> Iterator[None]:
        closing = threading.Event()
        with ThreadPoolExecutor(WRITERS) as pool:
            for _ in range(WRITERS):
                pool.submit(self._write_until, closing)
            try:
                yield
            finally:
                closing.set()

    def _write_until(self, closing: threading.Event) -> None:
        while not closing.wait(THINK_SECONDS):
            tenant, reference, started = random.choice(TENANTS), uuid4(), time.monotonic()
            try:
                with self._cluster.transaction(key=tenant) as conn:
                    conn.execute(PLACE_ORDER, {"tenant": tenant, "reference": reference})
            except Exception as error:  # never retried: the summary shows whatever an application would see
                self.errors.append(error)
            else:
                self.acknowledged.append(reference)
                self.latencies.append(time.monotonic() - started)

    def read_orders(self) -> Counter[UUID]:
        found: Counter[UUID] = Counter()
        for tenant in TENANTS:
            with self._cluster.transaction(key=tenant) as conn:
                found.update(reference for (reference,) in conn.execute(WHOLE_ORDERS, [tenant]))
        return found
