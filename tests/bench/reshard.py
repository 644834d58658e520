"""Four shards to five under writers: how much is copied, and what the clients see."""

import time
from collections import defaultdict

from matplotlib.figure import Figure

from shardwright.keys.hashing import partition_hash
from shardwright.move import catalog
from tests.bench import data, timed_mover
from tests.bench.pauses import quiet_spell
from tests.bench.report import DOCS, Row, percentile
from tests.bench.writers import writing
from tests.support.resharding import Operator, moves

BUCKETS, TABLES, KEYS = 64, 2, 20_000


class OperatorWithJobs(Operator):
    def _start(self, open_move):
        conninfos = self.fleet.conninfo(open_move.source), self.fleet.conninfo(open_move.target)
        self.movers[open_move.id] = timed_mover.start([open_move.id, *conninfos])


def run(make_fleet, megabytes):
    fleet = data.shop(make_fleet, TABLES, shards=5, buckets=BUCKETS, owners=4)
    data.fill(fleet, TABLES, megabytes, KEYS)
    total = 0
    for name in fleet.primaries:
        with fleet.admin(name) as conn:
            total += sum(table.bytes for table in catalog.tables(conn, range(BUCKETS)))
    operator = OperatorWithJobs(fleet)
    with writing(fleet.uri, list(range(1, 1000)), TABLES, writers=2, rest=0.002) as log:
        quiet_spell(3)
        started = time.monotonic()
        while not operator.reconcile(5):
            time.sleep(1)
        quiet_spell(3)
    assert not log.errors, log.errors[:3]
    steps = [step for job in operator.movers.values() for step in timed_mover.collect(job)[0]]
    plot(log, started, [at for step, at in steps if step == "activated"])
    share = sum(move.bytes_copied for move in moves(fleet, "done")) / total
    modulo = sum(partition_hash(key) % 4 != partition_hash(key) % 5 for key in range(1, KEYS + 1)) / KEYS
    yield Row(
        f"4 to 5 shards, share of {total / 1e9:.2f} GB copied",
        f"{share:.1%}",
        f"hash modulo N: {modulo:.1%}",
        f"{abs(share - 0.2) * BUCKETS:.2f} buckets from 20%",
        "1 at most",
        abs(share - 0.2) <= 1 / BUCKETS,
    )
    fleet.close()


def plot(log, started, flips):
    slots = defaultdict(list)
    for begun, ended in log.times:
        slots[round((begun - started) * 4) / 4].append(1000 * (ended - begun))
    slots = {at: latencies for at, latencies in sorted(slots.items()) if len(latencies) > 1 and at >= -3}
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    axes = figure.subplots()
    for label, colour, pick in (
        ("slowest", "#c2410c", max),
        ("median", "#1d4ed8", lambda v: percentile(v, 50)),
    ):
        axes.plot(list(slots), [pick(latencies) for latencies in slots.values()], color=colour, label=label)
    axes.vlines(
        [at - started for at in flips],
        0,
        1,
        transform=axes.get_xaxis_transform(),
        color="#ccc",
        zorder=0,
        label="a flip",
    )
    axes.set(
        xlabel="seconds since the change from 4 shards to 5", ylabel="write latency (ms)", ylim=(0, None)
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left")
    figure.savefig(DOCS / "reshard-latency.png", dpi=110, metadata={"Software": None})
