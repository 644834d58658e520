"""Getting a transaction through the right gate. All retrying happens here, before the application's SQL."""

import random
import re
import threading
from time import monotonic

import psycopg
from psycopg import IsolationLevel
from psycopg_pool import PoolTimeout

from shardwright import keys
from shardwright.client.errors import ConfigurationError, InvalidKeyError, UnavailableError
from shardwright.client.pools import RECONNECT_INTERVAL, Driver, Pools
from shardwright.client.settings import Settings, begin_statement, require_positive
from shardwright.client.transaction import Transaction
from shardwright.ledger.errors import MOVED, LedgerError
from shardwright.routing.atlas import Atlas, Redirect, Route
from shardwright.routing.refresh import Refresher

SEED_GRACE = 5.0
"""Seconds for which refusals at the seed are put down to a shard that is still being set up."""

_FIRST_PAUSE = 0.005
_LONGEST_PAUSE = 0.5
_SEED_PAUSE = 0.1
# libpq gives no SQLSTATE for a failure to connect.
_BAD_LOGIN = re.compile("authentication failed|no password supplied")
_BAD_OPTION = re.compile(
    "does not exist|pg_hba|permission denied|certificate|support SSL|channel binding|invalid |unrecognized "
)


class _Clock:
    def __init__(self, seconds: float) -> None:
        self.allowed = seconds
        self._started = monotonic()

    @property
    def spent(self) -> float:
        return monotonic() - self._started

    @property
    def left(self) -> float:
        return self.allowed - self.spent


class _NotEnteredError(Exception):
    """One try at a gate failed, and another may succeed."""


class _MovedError(_NotEnteredError):
    pass


class Engine:
    def __init__(self, settings: Settings, driver: Driver) -> None:
        self._settings = settings
        self._runtime = driver.runtime
        self._atlas = Atlas()
        self._pools = Pools(self._atlas, settings, driver)
        self._refresher = Refresher(self._atlas, self._pools, driver.runtime)
        self._polling = threading.Lock()  # taken for good by whoever starts the poll

    async def open(self, clock: _Clock | None = None) -> None:
        """Returns once one shard has answered. The others are read in the background."""
        clock = clock or _Clock(self._settings.timeout)
        refused_since = None
        self._check_not_closed()
        while self._atlas.cluster_id is None:
            try:
                await self._refresher.read(None)
            except (psycopg.Error, LedgerError) as error:
                refusal = _explain_refusal(error)
                refused_since = (refused_since or monotonic()) if refusal else None
                if refused_since and (clock.left <= 0 or monotonic() - refused_since >= SEED_GRACE):
                    raise ConfigurationError(f"{refusal} ({_one_line(error)})") from None
                if clock.left <= 0:
                    raise UnavailableError(
                        f"no shard answered within {clock.allowed:g} s: check the URI's host and port, and "
                        f"that the cluster is Available ({_one_line(error)})"
                    ) from None
                await self._refresher.stopped.wait_up_to(_SEED_PAUSE)
                self._check_not_closed()
        if self._polling.acquire(blocking=False):
            self._runtime.spawn(self._refresher.poll(self._settings.refresh_interval))

    async def close(self) -> None:
        self._refresher.stop()
        await self._pools.close()
        await self._runtime.stop()

    async def bucket_of(self, key: object, clock: _Clock | None = None) -> int:
        clock = clock or _Clock(self._settings.timeout)
        await self.open(clock)
        try:
            parsed = self._atlas.map.key.parse(key)
        except keys.InvalidKeyError as error:
            raise InvalidKeyError(str(error)) from None
        while (bucket := self._atlas.map.bucket_of(parsed)) is None:
            self._check_time(clock, "the key's bucket", _NotEnteredError("no shard that answered has it"))
            self._refresher.refresh()
            await self._refresher.wait_for(
                lambda: self._atlas.map.bucket_of(parsed) is not None, _pause(clock)
            )
        return bucket

    async def begin(
        self,
        key: object,
        bucket: int | None,
        isolation_level: IsolationLevel | str | None,
        read_only: bool | None,
        seconds: float | None,
    ) -> Transaction:
        if (key is None) == (bucket is None):
            raise InvalidKeyError("a transaction needs either key= or bucket=, and a key cannot be None")
        if bucket is not None and (type(bucket) is not int or not 0 <= bucket < 2**31):
            raise InvalidKeyError(f"{bucket!r:.80} is not a bucket: pass its id, an int from 0 up")
        if seconds is not None:
            require_positive("timeout", seconds)
        begin = begin_statement(isolation_level, read_only)
        clock = _Clock(seconds or self._settings.timeout)
        await self.open(clock)
        refused_at = None
        while True:
            wanted = await self.bucket_of(key, clock) if bucket is None else bucket
            route = self._atlas.route(wanted)
            try:
                return await self._enter(wanted, route, begin, bool(read_only), clock)
            except _NotEnteredError as failure:
                self._check_time(clock, f"bucket {wanted}", failure)
                # A snapshot from before a wait at the gate hides how the flip ended, so ask once more.
                ask_again = isinstance(failure, _MovedError) and route != refused_at
                refused_at = route
            if not ask_again:
                await self._await_other_route(wanted, route, clock)

    async def _enter(
        self, bucket: int, route: Route | None, begin: str, read_only: bool, clock: _Clock
    ) -> Transaction:
        if route is None:
            shard_map = self._atlas.map
            if bucket not in shard_map.rules and shard_map.complete:
                raise InvalidKeyError(f"there is no bucket {bucket}: the highest is {max(shard_map.rules)}")
            raise _NotEnteredError("no shard that answered owns it")
        try:
            pool = await self._pools.of(route.shard)
            # Leaving the queue to look for news loses one's place, so a busy pool is given ever longer.
            patience = RECONNECT_INTERVAL if pool.failure else max(RECONNECT_INTERVAL, clock.spent)
            conn = await pool.take(min(patience, max(clock.left, _FIRST_PAUSE)))
            transaction = Transaction(pool, conn, bucket, read_only)
            await transaction.enter(begin, max(clock.left, RECONNECT_INTERVAL))
        except PoolTimeout:
            why = _one_line(pool.failure) if pool.failure else "no connection came free: is max_size too low?"
            raise _NotEnteredError(f"{route.shard}: {why}") from pool.failure
        except psycopg.Error as error:
            if error.sqlstate == MOVED:
                if redirect := Redirect.parse(error.diag.message_detail):
                    self._atlas.follow(bucket, route.shard, redirect)
                raise _MovedError(f"{route.shard} does not serve it") from error
            if isinstance(error, psycopg.OperationalError) or error.diag.severity_nonlocalized == "FATAL":
                raise _NotEnteredError(f"{route.shard}: {_one_line(error)}") from error
            raise
        return transaction

    async def _await_other_route(self, bucket: int, failed: Route | None, clock: _Clock) -> None:
        if self._atlas.route(bucket) != failed:
            return
        if failed and failed.handover:
            self._refresher.finish(failed.handover)
        self._refresher.refresh()
        await self._refresher.wait_for(lambda: self._atlas.route(bucket) != failed, _pause(clock))

    def _check_time(self, clock: _Clock, what: str, failure: _NotEnteredError) -> None:
        self._check_not_closed()
        if clock.left <= 0:
            unread = sorted((name, why) for name, why in self._refresher.failures.items() if name)
            causes = [str(failure), *(f"{name}: {_one_line(why)}" for name, why in unread[:3])]
            raise UnavailableError(
                f"{what} was not served within {clock.allowed:g} s, and nothing ran: try again, and check "
                f"the cluster's conditions if this lasts ({'; '.join(dict.fromkeys(causes))})"
            ) from failure.__cause__

    def _check_not_closed(self) -> None:
        if self._refresher.stopped.is_set():
            raise ConfigurationError("this client has been closed: make a new one")


def _pause(clock: _Clock) -> float:
    """Grows with the time already spent, with jitter so that waiting clients do not retry in step."""
    pause = min(max(clock.spent / 2, _FIRST_PAUSE), _LONGEST_PAUSE)
    return min(pause * random.uniform(0.5, 1), clock.left)


def _explain_refusal(error: Exception) -> str | None:
    """What to tell the user if the seed keeps failing like this, or None if it is merely unreachable."""
    if isinstance(error, LedgerError):
        return "the server's ledger cannot be used"
    if not isinstance(error, psycopg.OperationalError):
        return "the database has no ledger that can be read: check that the URI is a cluster's `shards-uri`"
    if _BAD_LOGIN.search(str(error)):
        return "the user name or password is wrong: take them from the cluster's Secret"
    if _BAD_OPTION.search(str(error)):
        return "the connection was refused: check the URI's database and options"
    return None


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split()) or type(error).__name__
