"""The operator's decisions: which shards run, what status says, and what is news."""

import asyncio
import time
from base64 import b64encode
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest

from shardwright.controller import kube, membership, mirrors, pods
from shardwright.controller.cache import Cache
from shardwright.controller.context import ClusterKey
from shardwright.controller.findings import Findings, Note
from shardwright.controller.kube import ApiError, Kube
from shardwright.controller.lease import Lease
from shardwright.controller.migrations import collect
from shardwright.controller.redaction import conceal
from shardwright.controller.salvage import read_spec
from shardwright.controller.status import cluster_status, condition
from shardwright.controller.transitions import transitions
from shardwright.controller.watches import essence
from shardwright.controller.workers import STALL_SECONDS, Worker
from shardwright.keys import BucketRow, KeySpec, Rule
from shardwright.ledger.directory import Shard
from shardwright.ledger.state import Ledger, Move
from shardwright.ledger.survey import Survey
from shardwright.move.policy import Policy
from shardwright.move.schedule import schedule
from shardwright.spec import parse_cluster
from shardwright.spec.status import ClusterStatus, MoveStatus
from shardwright.workloads import Member, ShardState

NOW = datetime(2030, 1, 1, tzinfo=UTC)
ID = uuid4()
TWO = ["main-0", "main-1"]
EVEN = {"main-0": [0, 1], "main-1": [2, 3]}


def resource(shards=2, generation=1, **more):
    spec = {"logicalShards": 4, "key": {"column": "tenant_id"}, "placement": {"shards": shards}}
    return {"metadata": {"name": "shop", "generation": generation}, "spec": spec | more}


def ledger(name, buckets, listed, moves=()):
    return Ledger(
        cluster_id=ID,
        shard=name,
        key=KeySpec("tenant_id"),
        shards={shard: Shard(shard, shard) for shard in listed},
        buckets={bucket: BucketRow(bucket, name, "active", 1, Rule(4, bucket)) for bucket in buckets},
        moves={move.id: move for move in moves if move.source == name},
        links={},
        read_at=NOW,
        first_layout=None,
        founding_complete=True,
        max_links=8,
        stray_slots=[],
        stuck_sessions=[],
    )


def survey(owned=EVEN, listed=TWO, moves=(), **more):
    return Survey({name: ledger(name, buckets, listed, moves) for name, buckets in owned.items()}, **more)


def move(**changes):
    ordered = Move(
        "0000000a",
        "main-1",
        "main-2",
        [3],
        [1],
        [3],
        "open",
        False,
        None,
        "Copying",
        9,
        4,
        None,
        None,
        NOW,
        None,
    )
    return replace(ordered, **changes)


def shard(name, standby=True, leader=0):
    primary = Member(f"{name}-{leader}", ready=True, role="primary", state="running")
    other = Member(f"{name}-{1 - leader}", ready=standby, role="replica", state="running", streaming=standby)
    promotable = frozenset([other.name] if standby else [])
    return ShardState(
        name, (primary, other), 2, initialized=True, lock_holder=primary.name, promotable=promotable
    )


def status_of(seen=None, earlier=None, spec=None, now=NOW, **findings):
    cluster, seen = parse_cluster(spec or resource()), seen or survey()
    defaults = {
        "shards": {name: shard(name) for name in seen.ledgers},
        "survey": seen,
        "founded": True,
        "schedule": schedule(seen, Policy(membership.wanted(cluster))),
    }
    return cluster_status(cluster, Findings(**defaults | findings), earlier or ClusterStatus(), now)


def true_of(status):
    return {found.type for found in status.conditions if found.status == "True"}


def reasons(old, new, primaries=None):
    return [news.reason for news in transitions(old, new, primaries or {})]


def test_a_blank_server_joins_only_if_no_bucket_can_have_been_on_it():
    three = [*TWO, "main-2"]
    assert membership.to_install(survey(blank=["main-2"]), three, founded=True) == ["main-2"]
    assert membership.to_install(survey({"main-0": [0, 1]}, blank=["main-1"]), TWO, founded=True) == []
    assert membership.to_install(Survey(blank=TWO), TWO, founded=True) == []
    assert membership.to_install(Survey(blank=TWO), TWO, founded=False) == TWO
    assert (
        membership.to_install(Survey(blank=["main-0"], unreachable={"main-1": ""}), TWO, founded=False) == []
    )


@pytest.mark.parametrize(
    "seen",
    [
        pytest.param(survey(listed=[*TWO, "main-2"]), id="still listed"),
        pytest.param(survey({"main-0": [0, 1], "main-1": [2], "main-2": [3]}), id="owns a bucket"),
        pytest.param(survey({"main-0": [0, 1], "main-1": [2]}), id="a bucket is unaccounted for"),
        pytest.param(survey(moves=[move()]), id="target of a move"),
        pytest.param(survey({"main-0": [0, 1, 2, 3]}), id="a ledger is unread"),
    ],
)
def test_a_shard_outside_the_spec_is_kept(seen):
    assert membership.to_stop(seen, TWO, [*TWO, "main-2"]) == []


def test_a_shard_that_never_came_up_holds_nothing_up_and_can_be_withdrawn():
    states = {name: shard(name) for name in TWO} | {"main-2": ShardState("main-2")}
    seen = membership.with_silent(survey(), states)
    assert not seen.unread
    assert membership.to_stop(seen, TWO, states) == ["main-2"]
    assert membership.with_silent(survey({"main-0": [0, 1], "main-1": [2]}), states).unread == {"main-2"}


def test_a_shard_is_listed_once_installed_and_stays_listed_while_silent():
    cluster = parse_cluster(resource(4))
    seen = survey({"main-0": [0, 1], "main-2": []}, blank=["main-3"])
    assert list(membership.directory(cluster, seen)) == ["main-0", "main-1", "main-2"]
    assert membership.directory(cluster, seen)["main-1"].host == "shop-main-1.default.svc"


def test_a_settled_status_is_the_same_on_every_pass():
    first = status_of()
    assert true_of(first) == {"Available", "Ready"}
    stored = ClusterStatus.model_validate(first.to_wire())
    assert status_of(earlier=stored, now=NOW + timedelta(hours=1)) == stored


def test_a_new_generation_is_not_ready_while_buckets_must_move():
    status = status_of(earlier=status_of(), spec=resource(1, generation=2))
    assert true_of(status) == {"Available", "Reconciling"}
    assert {found.observed_generation for found in status.conditions} == {2}
    assert status.plan.buckets == 2
    assert [shard.draining for shard in status.shards] == [False, True]


@pytest.mark.parametrize(
    "unfinished", [{"schedule": None}, {"survey": None}, {"founded": False}, {"awaits_first_schema": True}]
)
def test_work_that_was_not_seen_done_is_not_ready(unfinished):
    assert "Ready" not in true_of(status_of(**unfinished))


def test_stalled_excludes_reconciling_and_names_no_password():
    conceal(["hunter2"])
    status = status_of(problems=[Note("Rejected", "with password=hunter2")], waits=[Note("Starting", "")])
    assert true_of(status) == {"Available", "Stalled"}
    assert condition(status, "Stalled").message == "with password=[password]"


def test_tidying_up_delays_ready_but_does_not_take_it_back():
    chores = [Note("Removing", "Removing main-2")]
    assert "Ready" in true_of(status_of(earlier=status_of(), chores=chores))
    assert "Ready" not in true_of(status_of(earlier=status_of(), spec=resource(generation=2), chores=chores))


def test_a_failover_is_told_step_by_step():
    healthy = status_of()
    states = {"main-0": shard("main-0"), "main-1": ShardState("main-1")}
    down = status_of(survey({"main-0": [0, 1]}), healthy, shards=states)
    alone = status_of(earlier=down, shards=states | {"main-1": shard("main-1", standby=False, leader=1)})
    assert condition(down, "Available").message.startswith("2 of 4 buckets are served")
    assert [shard.buckets for shard in down.shards] == [2, 2]
    assert reasons(healthy, down) == ["Unavailable", "StandbyLost"]
    assert reasons(down, alone, {"main-1": "main-1-0"})[:2] == ["NewPrimary", "Available"]
    assert reasons(alone, status_of(earlier=alone)) == ["StandbyRestored"]


def test_a_stall_is_news_once_and_so_is_its_end():
    stalled = status_of(problems=[Note("PodFailing", "at 12:00")])
    assert reasons(status_of(), stalled) == ["Stalled"]
    assert reasons(stalled, status_of(problems=[Note("PodFailing", "at 12:01")])) == []
    assert reasons(stalled, status_of()) == ["Recovered", "Ready"]


def test_a_bad_spec_keeps_its_good_fields_and_drops_no_old_copy():
    cluster, problem = read_spec(resource(3, resharding={"rollbackWindow": "soon", "paused": True}))
    assert problem.startswith("spec.resharding.rollbackWindow")
    assert (cluster.name, cluster.spec.key.column, cluster.spec.placement.shards) == ("shop", "tenant_id", 3)
    assert cluster.spec.resharding.paused
    assert cluster.spec.resharding.rollback_duration > timedelta(days=300)


def test_migrations_are_the_sql_keys_of_all_config_maps_in_name_order():
    first = {"data": {"2.SQL": "two", "README": "no"}}
    second = {"binaryData": {"1.sql": b64encode("é".encode()).decode()}}
    files = collect({"a": first, "b": second, "empty": {}})
    assert [(file.name, file.text) for file in files] == [("1.sql", "é"), ("2.SQL", "two")]
    assert collect({"a": first, "b": first}).reason == "DuplicateMigration"
    assert (
        collect({"a": None}).reason == collect({"a": {"data": {"schema": ""}}}).reason == "MigrationsMissing"
    )


@pytest.mark.parametrize(
    ("job", "state", "age", "spent"),
    [
        (None, "open", 0, False),
        ("Complete", "open", 0, True),
        ("Failed", "open", 0, True),
        (None, "cancelled", 0, True),
        (None, "done", 1, False),
        ("Complete", "done", 60, False),
        ("Complete", "done", 600, True),
    ],
)
def test_which_jobs_are_deleted(job, state, age, spent):
    item = {"spec": {}, "status": {"conditions": [{"type": job, "status": "True"}]}}
    assert mirrors.job_is_spent(item, move(state=state, ended_at=NOW), NOW + timedelta(seconds=age)) == spent


def test_a_cancelled_move_is_not_credited_with_what_later_moves_did():
    def status(ended, earlier):
        return mirrors.move_status(ended, survey(), timedelta(), earlier)

    cancelled = status(move(state="cancelled"), MoveStatus(phase="Copying"))
    assert status(move(state="cancelled", remaining=[]), cancelled) == cancelled
    assert cancelled.buckets_moved == 0


def test_only_causes_that_waiting_will_not_cure_make_a_pod_stuck():
    def why(container=None, **status):
        containers = [{"restartCount": 0, "ready": False} | container] if container else []
        pod = {"metadata": {"name": "p"}, "spec": {"containers": [{"image": "typo"}]}}
        return pods.why_stuck(pod | {"status": {"containerStatuses": containers, **status}}, NOW)

    crash = {"lastState": {"terminated": {"exitCode": 1, "message": "12:00 FATAL:  no such library\nbye"}}}
    assert why({"state": {"waiting": {"reason": "ContainerCreating"}}}) is None
    assert "typo" in why({"state": {"waiting": {"reason": "ImagePullBackOff"}}}).message
    assert why(crash | {"restartCount": 1}) is None
    assert "FATAL: no such library" in why(crash | {"restartCount": 3}).message
    for minutes, reason in ((1, None), (10, "Unschedulable")):
        since = (NOW - timedelta(minutes=minutes)).isoformat()
        stuck = why(conditions=[{"type": "PodScheduled", "status": "False", "lastTransitionTime": since}])
        assert (stuck and stuck.reason) == reason


def test_an_answer_that_was_overtaken_on_its_way_is_not_kept():
    cache, versions = Cache(), iter(range(9))

    async def ask():
        return next(versions)

    async def ask_during_a_change():
        cache.drop("Pod")
        return await ask()

    answers = [asyncio.run(cache.read("Pod", "all", how)) for how in (ask_during_a_change, ask, ask)]
    assert answers == [0, 1, 1]


def test_a_worker_that_makes_no_progress_fails_liveness():
    worker = Worker(Kube(None), None, ClusterKey("default", "shop"))
    assert not worker.is_stalled(time.monotonic())
    assert worker.is_stalled(time.monotonic() + STALL_SECONDS + 1)


def test_a_replica_without_the_lease_sends_no_write():
    api = Kube(None).writing_only_while(Lease(None, "system", "shardwright", "me").is_held)
    with pytest.raises(ApiError, match="no longer holds the Lease"):
        asyncio.run(api.create(kube.EVENT, {"metadata": {"namespace": "default"}}))


def test_patronis_heartbeat_wakes_nobody_but_a_new_leader_does():
    def lock(version, leader):
        annotations = {"leader": leader, "renewTime": version}
        metadata = {"name": "s-leader", "labels": {"cluster-name": "s"}, "resourceVersion": version}
        return essence(kube.CONFIG_MAP, {"metadata": metadata | {"annotations": annotations}})

    assert lock("1", "s-0") == lock("2", "s-0") != lock("3", "s-1")


def test_a_shards_room_is_that_of_its_smallest_volume():
    sizes = {"data-shop-main-1-0": "100Gi", "data-shop-main-1-1": "50Gi", "data-shop-main-10-0": "1Gi"}
    claims = [
        {"metadata": {"name": n}, "status": {"capacity": {"storage": size}}} for n, size in sizes.items()
    ]
    shards = membership.directory(parse_cluster(resource()), survey(), claims=claims)
    assert [shard.capacity_bytes // 2**30 for shard in shards.values()] == [10, 50]


def test_before_the_founding_a_shard_that_left_the_spec_is_stopped():
    starting = Survey(unreachable={"main-2": "it has no primary"})
    assert membership.to_stop(starting, TWO, [*TWO, "main-2"], founded=False) == ["main-2"]
    assert membership.to_stop(starting, TWO, [*TWO, "main-2"], founded=True) == []
