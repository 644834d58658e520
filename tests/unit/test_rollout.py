import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from shardwright.spec import parse_cluster
from shardwright.workloads import Member, ShardState, names, next_step, read_shard, wanted_replicas
from shardwright.workloads.patroni import dynamic_configuration
from shardwright.workloads.rollout import CallPatroni, DeletePod, Wait

NOW = datetime(2030, 1, 1, tzinfo=UTC)
POD = ["shop-main-0-0", "shop-main-0-1", "shop-main-0-2"]
RAISED = {"max_connections": {"old_value": "200", "new_value": "1000"}}
LOWERED = {"max_connections": {"old_value": "1000", "new_value": "200"}}


def cluster(**postgres):
    spec = {"key": {"column": "id"}, "placement": {"shards": 1}, "postgres": postgres}
    return parse_cluster({"metadata": {"name": "shop"}, "spec": spec})


def shard(primary=0, promotable=(1,), pods=2, **changes):
    """A healthy shard; `pod1={...}` changes a member."""
    members = [
        Member(POD[n], ready=True, state="running", api_url=f"https://pod{n}", wal_position=100)
        for n in range(pods)
    ]
    members = [replace(m, role="primary") if m.ordinal == primary else standby(m) for m in members]
    return ShardState(
        "main-0",
        members=tuple(replace(m, **changes.get(f"pod{m.ordinal}", {})) for m in members),
        replicas=pods,
        initialized=True,
        lock_holder=POD[primary],
        promotable=frozenset(POD[n] for n in promotable),
        configuration=dynamic_configuration(cluster()),
    )


def standby(member):
    return replace(member, role="replica", streaming=True)


def action(state, oldest_wal=None):
    match next_step(cluster(instances=state.replicas), state, NOW, oldest_wal):
        case DeletePod(name=name):
            return f"delete pod{name[-1]}"
        case CallPatroni(url=url):
            return url.removeprefix("https://")
        case Wait():
            return "wait"
        case other:
            return other


def read(reports, **config_maps):
    labels = names.shard_labels(cluster(), "main-0") | {"controller-revision-hash": "r1"}
    pods = [
        {
            "metadata": {"name": POD[n], "labels": labels, "annotations": {"status": json.dumps(report)}},
            "status": {"conditions": [{"type": "Ready", "status": str(report.get("state") == "running")}]},
        }
        for n, report in enumerate(reports)
    ]
    pods.append({"metadata": {"name": "shop-main-1-0", "labels": names.shard_labels(cluster(), "main-1")}})
    stateful_set = {
        "metadata": {"generation": 1},
        "spec": {"replicas": 2},
        "status": {"observedGeneration": 1, "updateRevision": "r1"},
    }
    maps = [{"metadata": {"name": f"shop-main-0-{key}", "annotations": a}} for key, a in config_maps.items()]
    return read_shard(cluster(), "main-0", stateful_set, pods, maps)


PRIMARY = {"role": "primary", "state": "running"}
STREAMING = {"role": "replica", "state": "running", "replication_state": "streaming"}
EMPTY = {"role": "uninitialized", "state": "stopped"}


def test_the_primary_is_the_running_holder_of_the_lock():
    assert read([PRIMARY, PRIMARY], leader={"leader": POD[1]}).primary.name == POD[1]
    assert read([EMPTY, STREAMING], leader={"leader": POD[0]}).primary is None


def test_a_shard_is_synchronous_only_with_a_promotable_standby_that_streams():
    leader, sync = {"leader": POD[0]}, {"leader": POD[0], "sync_standby": POD[1]}
    assert read([PRIMARY, STREAMING], leader=leader, sync=sync).synchronous
    assert not read([PRIMARY, STREAMING], leader=leader, sync=leader).synchronous
    assert not read([PRIMARY, EMPTY], leader=leader, sync=sync).synchronous


@pytest.mark.parametrize(
    ("reports", "system_id", "lost"),
    [
        ([EMPTY, EMPTY], "7001", True),
        ([EMPTY, EMPTY], "", False),
        ([EMPTY, STREAMING], "7001", False),
        ([EMPTY, {}], "7001", False),
        ([EMPTY], "7001", False),
        ([], "7001", False),
    ],
)
def test_volumes_are_lost_when_every_pod_of_an_initialised_shard_is_empty(reports, system_id, lost):
    assert read(reports, config={"initialize": system_id}).volumes_lost is lost


def test_a_settled_shard_needs_nothing():
    assert action(shard()) is None


def test_new_parameters_are_published_once_and_given_time_to_load():
    changed = cluster(parameters={"work_mem": "8MB"})
    step = next_step(changed, shard(), NOW)
    state = read([PRIMARY, STREAMING], config=step.patch["metadata"]["annotations"])
    assert state.configuration["postgresql"]["parameters"]["work_mem"] == "8MB"
    assert isinstance(next_step(changed, state, NOW + timedelta(seconds=1)), Wait)
    assert next_step(changed, state, NOW + timedelta(minutes=1)) is None


OLD = {"outdated": True}


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        (shard(pod0=OLD, pod1=OLD), "delete pod1"),
        (shard(primary=1, promotable=[0], pod0=OLD, pod1=OLD), "delete pod0"),
        (shard(pods=3, pod0=OLD, pod1=OLD, pod2=OLD), "delete pod2"),
        (shard(pod0=OLD), "delete pod0"),
        (shard(pods=1, promotable=[], pod0=OLD), "delete pod0"),
        (shard(pod0=OLD, promotable=[]), "wait"),
        (shard(pod0=OLD, pod1={"ready": False}), "wait"),
        (shard(pod0=OLD, pod1={"terminating": True}), "wait"),
        (shard(pods=3, pod0=OLD, pod2={"ready": False}), "wait"),
        (shard(pod1=OLD | {"ready": False}), "delete pod1"),
    ],
)
def test_pods_are_replaced_standbys_first_and_the_primary_only_with_a_successor(state, expected):
    assert action(state) == expected


@pytest.mark.parametrize(
    ("primary", "standby", "expected"),
    [
        (RAISED, RAISED, "pod1/restart"),
        (RAISED, {}, "pod0/restart"),
        (LOWERED, LOWERED, "pod0/restart"),
        ({}, LOWERED, "pod1/restart"),
    ],
)
def test_a_limit_is_raised_on_standbys_first_and_lowered_on_the_primary_first(primary, standby, expected):
    assert action(shard(pod0={"pending_restart": primary}, pod1={"pending_restart": standby})) == expected


def test_only_a_standby_that_can_never_catch_up_is_copied_afresh():
    stuck = {"streaming": False}
    assert action(shard(promotable=[], pod1=stuck), oldest_wal=101) == "pod1/reinitialize"
    assert action(shard(promotable=[], pod1=stuck), oldest_wal=100) is None
    assert action(shard(promotable=[1], pod1=stuck), oldest_wal=101) is None
    assert action(shard(promotable=[], pod0={"ready": False}, pod1=stuck), oldest_wal=101) is None


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        (shard(), 1),
        (shard(primary=1, promotable=[0]), 1),
        (shard(primary=1, promotable=[]), 2),
        (shard(pods=3, primary=2, promotable=[1]), 2),
        (shard(pods=3, primary=1, promotable=[2]), 2),
        (shard(pod0={"ready": False}), 2),
        (ShardState("main-0", initialized=True, last_leader=POD[1]), 2),
        (ShardState("main-0"), 1),
    ],
)
def test_going_down_to_one_instance_never_removes_the_only_current_copy(state, expected):
    assert wanted_replicas(cluster(instances=1), state) == expected


def test_a_shard_starts_with_one_pod():
    assert wanted_replicas(cluster(instances=3), ShardState("main-0")) == 1
    assert wanted_replicas(cluster(instances=3), shard(pods=1, promotable=())) == 3


def test_the_only_pod_that_may_lead_is_brought_back():
    shrunk_too_soon = replace(shard(pods=1, promotable=()), lock_holder=None, last_leader=POD[1])
    assert wanted_replicas(cluster(instances=1), shrunk_too_soon) == 2


@pytest.mark.parametrize(("promotable", "lost"), [((), True), ((1,), False)])
def test_a_lone_primary_that_comes_back_empty_has_lost_data(promotable, lost):
    state = shard(promotable=promotable, pod0={"role": "uninitialized", "state": "stopped"})
    assert state.current_volumes_lost == lost
