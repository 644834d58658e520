"""Buckets flip back and forth under traffic, with two movers competing and faults at random moments.

SHARDWRIGHT_SOAK=1 asks for a thousand flips.
"""

import os
import random
from collections import Counter
from contextlib import ExitStack

import pytest

from tests.postgres.faults.case import make_arena, other, tidy_up, traffic_on
from tests.postgres.faults.movers import Mover
from tests.support.proxy import Proxy
from tests.support.resharding import assert_tidy, order

FLIPS = 1000 if os.environ.get("SHARDWRIGHT_SOAK") else 24
BUCKETS = [0, 2, 4, 6]
FAULTS = {"kill": 4, "freeze": 3, "cut": 4, "black_hole": 1, "restart": 1, "fail_over": 1}


def move_amid_faults(fleet, chance, injected):
    source = fleet.layout[BUCKETS[0]]
    move, _, _ = order(fleet, BUCKETS, other(source))
    with ExitStack() as stack:
        proxies = {name: stack.enter_context(Proxy(fleet.conninfo(name))) for name in (source, other(source))}

        def start():
            mover = Mover(move, {name: proxy.conninfo for name, proxy in proxies.items()}).release()
            stack.callback(mover.kill)
            return mover

        movers = [start(), start()]
        for fault in chance.choices(list(FAULTS), FAULTS.values(), k=chance.randint(1, 2)):
            index, shard = chance.randrange(2), chance.choice(list(proxies))
            movers[index].has_ended(chance.uniform(0, 0.8))
            injected[fault] += 1
            if fault == "kill":
                movers[index].kill()
                movers[index] = start()
            elif fault == "freeze":
                movers[index].freeze()
                movers[1 - index].has_ended(chance.uniform(0, 5))
                movers[index].thaw()
            elif fault == "restart":
                fleet.primaries[shard].stop()
                fleet.primaries[shard].start()
            elif fault == "fail_over":
                fleet.fail_over(shard)
            else:
                getattr(proxies[shard], fault)()
        for mover in movers:
            mover.wait()


@pytest.mark.timeout(7200)
def test_flips_amid_random_faults_lose_nothing(make_fleet, record_property):
    fleet = make_arena(make_fleet, buckets=8)
    chance, injected = random.Random(int(os.environ.get("SHARDWRIGHT_SEED", "1"))), Counter()
    with traffic_on(fleet, [fleet.keys_in(bucket)[0] for bucket in [*BUCKETS, 1]]) as traffic:
        for _ in range(FLIPS // len(BUCKETS)):
            traffic.wait_for_progress()
            move_amid_faults(fleet, chance, injected)
        tidy_up(fleet)
        traffic.wait_for_progress()
    found = traffic.check(faults=True, id_blocks=False)
    assert sum(row.epoch - 1 for row in fleet.survey().map.owners.values()) == FLIPS
    assert_tidy(fleet)
    record_property(
        "summary", f"{FLIPS} flips, {traffic.writes} writes acknowledged, {found} found; {dict(injected)}"
    )
