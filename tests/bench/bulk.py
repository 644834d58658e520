"""Moving one large bucket, beside the ways of doing it by hand."""

import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from psycopg import sql

from shardwright.move import catalog
from shardwright.move.checksum import checksum
from tests.bench import data, timed_mover
from tests.bench.pauses import flip_back_and_forth, pauses
from tests.bench.report import Row, ms
from tests.bench.writers import writing
from tests.support.resharding import close_way_back, order
from tests.support.wait import until

TABLES = 4
SOURCE, TARGET = "main-0", "main-1"


def dump_and_restore(fleet, *options):
    dump = [
        "pg_dump",
        "-Fc",
        "-Z0",
        "--schema=bucket_0000",
        "--no-publications",
        *options,
        fleet.conninfo(SOURCE),
    ]
    with subprocess.Popen(dump, stdout=subprocess.PIPE) as dumping:
        subprocess.run(["pg_restore", "-e", "-d", fleet.conninfo(TARGET)], stdin=dumping.stdout, check=True)


def clear_target(fleet):
    fleet.query(TARGET, "DROP SCHEMA bucket_0000 CASCADE")
    data.rest(fleet)


def by_dump(fleet):
    started = time.monotonic()
    dump_and_restore(fleet)
    seconds = time.monotonic() - started
    clear_target(fleet)
    return seconds


def sums(conn):
    conn.execute("SET statement_timeout = 0")
    return {table.name: checksum(conn, table, 2**27, lambda _: None) for table in catalog.tables(conn, [0])}


def by_subscription(fleet):
    """Gives the seconds to the end of the copy, and to the end of the switch."""
    with fleet.admin(SOURCE) as source, fleet.admin(TARGET) as target:
        started = time.monotonic()
        dump_and_restore(fleet, "--schema-only")
        source.execute("CREATE PUBLICATION by_hand FOR TABLES IN SCHEMA bucket_0000")
        target.execute(
            sql.SQL("CREATE SUBSCRIPTION by_hand CONNECTION {} PUBLICATION by_hand").format(
                fleet.conninfo(SOURCE)
            )
        )
        syncing = "SELECT 1 FROM pg_subscription_rel WHERE srsubstate NOT IN ('s', 'r')"
        until(lambda: not target.execute(syncing).fetchall(), timeout=3600, interval=0.05)
        copied = time.monotonic() - started
        with ThreadPoolExecutor(2) as pool:
            ours, theirs = pool.map(sums, (source, target))
        assert ours == theirs
        with source.transaction(force_rollback=True):
            source.execute(
                "SELECT shardwright.lock_tables(0, 'ACCESS EXCLUSIVE'); REVOKE ALL ON SCHEMA bucket_0000 FROM app"
            )
            target.execute("DROP SUBSCRIPTION by_hand")
        whole = time.monotonic() - started
        source.execute("DROP PUBLICATION by_hand")
    clear_target(fleet)
    return copied, whole


class Ours:
    def __init__(self, fleet):
        started = time.monotonic()
        steps, self.peak_memory = timed_mover.collect(timed_mover.start(order(fleet, [0], TARGET)))
        self.whole = time.monotonic() - started
        print(
            "   ",
            *(f"{step} {at - started:.2f}" for step, at in steps if step.endswith(("ed", "ing", "over"))),
        )
        self.copied = dict(steps)["indexed"] - started
        data.rest(fleet)


def typical_pause(fleet):
    with writing(fleet.uri, [1], TABLES) as log:
        steps = flip_back_and_forth(fleet, 2)
    assert not log.errors, log.errors
    return statistics.median(pauses(log, steps))


def run(make_fleet, megabytes):
    fleet = data.shop(make_fleet, TABLES)
    data.fill(fleet, TABLES, megabytes)
    with fleet.admin(SOURCE) as conn:
        size = f"{sum(table.bytes for table in catalog.tables(conn, [0])) / 1e9:.2f} GB"
    dumped, (synced, by_hand), ours = by_dump(fleet), by_subscription(fleet), Ours(fleet)
    copy, mine = f"Copy and index {size}", f"{ours.copied:.1f} s"
    speed = synced / ours.copied
    yield Row(
        copy,
        mine,
        f"a subscription's own copy: {synced:.1f} s",
        f"{speed:.2f} times as fast",
        "2.5",
        speed >= 2.5,
    )
    yield Row(
        copy, mine, f"`pg_dump \\| pg_restore`: {dumped:.1f} s", f"{dumped / ours.copied:.2f} times as fast"
    )
    speed = by_hand / ours.whole
    yield Row(
        "The whole verified move",
        f"{ours.whole:.1f} s",
        f"by hand: {by_hand:.1f} s",
        f"{speed:.2f} times as fast",
        "1.8",
        speed >= 1.8,
    )
    fleet.close()


def run_tenfold(make_fleet, megabytes):
    results = []
    for size in (megabytes, 10 * megabytes):
        fleet = data.shop(make_fleet, TABLES)
        data.fill(fleet, TABLES, size)
        results.append((Ours(fleet), typical_pause(fleet)))
        close_way_back(fleet)
        fleet.close()
    (base, base_pause), (large, pause) = results
    what, beside = f"Ten times the rows ({megabytes / 100:g} GB)", f"{megabytes / 1000:g} GB"
    growth = large.whole / base.whole
    yield Row(
        f"{what}: time",
        f"{large.whole:.0f} s",
        f"{beside}: {base.whole:.1f} s",
        f"{growth:.1f} times",
        "12 at most",
        growth <= 12,
    )
    growth = pause / base_pause
    yield Row(
        f"{what}: pause",
        ms(pause),
        f"{beside}: {ms(base_pause)}",
        f"{growth:.1f} times",
        "no growth (1.5 allows for noise)",
        growth <= 1.5,
    )
    memory = [f"{move.peak_memory / 1e6:.0f} MB" for move in (large, base)]
    yield Row(
        f"{what}: mover's memory",
        memory[0],
        f"{beside}: {memory[1]}",
        "",
        "under 200 MB",
        large.peak_memory < 200e6,
    )
