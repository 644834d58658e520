"""What clients feel of a flip."""

import statistics
import time
from bisect import bisect
from itertools import pairwise

from shardwright import Cluster
from tests.bench import data, timed_mover
from tests.bench.report import Row, ms, percentile
from tests.bench.writers import writing
from tests.postgres.faults.case import other
from tests.postgres.faults.movers import Mover
from tests.support.resharding import order

WRITERS = 4


def flip_back_and_forth(fleet, rounds, buckets=(0,)):
    steps = []
    for _ in range(rounds):
        placed = order(fleet, list(buckets), other(fleet.layout[buckets[0]]))
        steps += timed_mover.collect(timed_mover.start(placed))[0]
    return steps


def windows(steps, first="vacuum-locked", last="activated"):
    starts, ends = ([at for step, at in steps if step == wanted] for wanted in (first, last))
    return [(starts[bisect(starts, end) - 1], end) for end in ends]


def pauses(log, steps):
    """For each flip and each writer, its longest transaction that overlapped the flip."""
    return [max(overlapping(times, *window)) for window in windows(steps) for times in log.by_writer]


def overlapping(times, start, end):
    nearby = times[max(0, bisect(times, (start,)) - 1) : bisect(times, (end,))]
    return [ended - begun for begun, ended in nearby if ended > start]


def quiet_spell(seconds=2):
    start = time.monotonic()
    time.sleep(seconds)
    return start, time.monotonic()


def measure(make_fleet, label, tables, standbys, flips):
    fleet = data.shop(make_fleet, tables, standbys=standbys)
    data.fill(fleet, tables, megabytes=1, keys=10)
    flip_back_and_forth(fleet, 1)
    with writing(fleet.uri, [1], tables, WRITERS) as log:
        quiet = quiet_spell()
        steps = flip_back_and_forth(fleet, flips)
    assert not log.errors, log.errors[:3]
    names = [step for step, _ in steps]
    inside = names[names.index("vacuum-locked") + 1 : names.index("activated") + 1]
    took = {name: [b[1] - a[1] for a, b in pairwise(steps) if b[0] == name] for name in inside}
    print("   ", *(f"{name} {ms(statistics.median(times))}" for name, times in took.items()))
    ordinary, felt = statistics.median(log.latencies(*quiet)), pauses(log, steps)
    for name, percent, limit in (("median", 50, 5), ("p99", 99, 25)):
        pause, has_target = percentile(felt, percent), tables == 10 and not standbys
        yield Row(
            f"Pause, {label}: {name}",
            ms(pause),
            f"an ordinary write: {ms(ordinary)}",
            f"{pause / ordinary:.1f} writes",
            f"{limit} at most" if has_target else "",
            pause / ordinary <= limit if has_target else None,
        )
    fleet.close()


def bystanders(make_fleet):
    fleet = data.shop(make_fleet, 10, buckets=2)
    flip_back_and_forth(fleet, 1)
    # Any wait for a lock would end in an error.
    with writing(fleet.uri, fleet.keys_in(1), 10, options="-c lock_timeout=1") as log:
        quiet = quiet_spell()
        steps = flip_back_and_forth(fleet, 30)
    during = [latency for window in windows(steps) for latency in overlapping(log.times, *window)]
    described = [
        f"median {ms(statistics.median(t))}, p99 {ms(percentile(t, 99))}"
        for t in (during, log.latencies(*quiet))
    ]
    outcome = f"{len(log.errors)} errors or lock waits in {len(log.times):,} writes"
    yield Row(
        "Another bucket during flips",
        described[0],
        f"no flip: {described[1]}",
        outcome,
        "none",
        not log.errors,
    )
    fleet.close()


def frozen(make_fleet):
    fleet = data.shop(make_fleet, 10)
    flip_back_and_forth(fleet, 1)
    waits = []
    with Cluster(fleet.uri) as cluster:
        for step in ("verify-shut", "source-shut", "ready", "retired"):
            source = fleet.layout[0]
            move, *conninfos = order(fleet, [0], other(source))
            mover = Mover(move, dict(zip((source, other(source)), conninfos, strict=True)))
            mover.run_until(step)
            mover.freeze()
            started = time.monotonic()
            with cluster.transaction(key=1) as conn:
                conn.execute("INSERT INTO t0 (tenant_id) VALUES (1)")
            waits.append(time.monotonic() - started)
            mover.thaw()
            mover.release().wait()
    yield Row(
        "Longest wait behind a frozen mover", f"{max(waits):.1f} s", "", "", "5 s at most", max(waits) <= 5
    )
    fleet.close()


def run(make_fleet, _megabytes):
    yield from measure(make_fleet, "10 tables", 10, standbys=False, flips=100)
    yield from measure(make_fleet, "10 tables, synchronous standbys", 10, standbys=True, flips=50)
    yield from measure(make_fleet, "100 tables", 100, standbys=False, flips=30)
    yield from bystanders(make_fleet)
    yield from frozen(make_fleet)
