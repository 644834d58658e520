import json

import pytest
from click.testing import CliRunner

from shardwright.cli import main
from shardwright.placement import first_layout, plan, shard_names

CONFIG_MAP = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: schema}\ndata: {1.sql: SELECT 'é'}\n"


def cluster(shards, name="shop", namespace=None, key="tenant_id", more=""):
    return f"""\
apiVersion: shardwright.dev/v1alpha1
kind: ShardedCluster
metadata: {{name: {name}, namespace: {namespace or "null"}}}
spec:
  key: {{column: {key}}}
  placement: {{shards: {shards}}}
  {more}
"""


@pytest.fixture
def run(tmp_path):
    def run(new, old=None, *options):
        arguments = ["plan", "-f", "-", *options]
        if old is not None:
            (tmp_path / "old.yaml").write_text(old)
            arguments += ["--from", str(tmp_path / "old.yaml")]
        return CliRunner().invoke(main, arguments, input=new, catch_exceptions=False)

    return run


def previews(result):
    assert result.exit_code == 0, result.output
    return json.loads(result.output)["clusters"]


def test_four_to_five_is_announced_as_the_operator_will_plan_it(run):
    [preview] = previews(run(cluster(5), cluster(4), "-o", "json"))
    grown = plan(dict(enumerate(first_layout(64, shard_names(2)))), shard_names(4)).after
    live = plan(grown, shard_names(5))
    assert (preview["id"], preview["bucketsToMove"]) == (live.id, 12)
    assert [(t["source"], t["target"], tuple(t["buckets"])) for t in preview["transfers"]] == [
        (t.source, "main-4", t.buckets) for t in live.transfers
    ]
    assert preview["shards"][4] == {"name": "main-4", "before": 0, "after": 12}


def test_the_text_names_the_moves_and_the_emptied_shard(run):
    lines = run(cluster(2), cluster(3)).output.splitlines()
    assert lines[0].startswith("shop: 3 -> 2 shards moves 21 of 64 buckets (plan ")
    assert ["main-2", "main-0", "10", "22-31"] in [line.split() for line in lines]
    assert lines[-1].split() == ["main-2", "21", "0"]


def test_a_new_or_unchanged_cluster_moves_nothing(run):
    assert "a new cluster of 64 buckets on 1 shard; nothing moves" in run(cluster(1)).output
    assert "as before; nothing moves" in run(cluster(2), cluster(2)).output


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them_give_the_same_plan(run, encoding):
    text = f"{CONFIG_MAP}---\n{cluster(5)}---\n"
    assert run(text.replace("\n", "\r\n").encode(encoding), cluster(4)).output == run(text, cluster(4)).output
    assert "moves 12 of 64" in run(text, cluster(4)).output


def test_clusters_are_paired_by_namespace_and_name(run):
    old = "---\n".join([cluster(1, namespace="b"), CONFIG_MAP, cluster(4, namespace="a")])
    new = "---\n".join([cluster(5, namespace="a"), cluster(2, namespace="b"), cluster(3, name="blog")])
    found = previews(run(new, old, "-o", "json"))
    assert [(p["bucketsToMove"], p["new"]) for p in found] == [(12, False), (32, False), (0, True)]


def test_the_old_file_may_be_what_kubectl_get_prints(run):
    item = cluster(4, namespace="prod") + "status: {observedGeneration: 3}\n"
    listed = "apiVersion: v1\nkind: List\nitems:\n- " + item.replace("\n", "\n  ")
    assert "moves 12 of 64" in run(cluster(5), listed).output


@pytest.mark.parametrize(
    ("new", "old", "cause"),
    [
        (cluster(2, key="user_id"), cluster(2), "spec.key: key cannot be changed"),
        (cluster(2, more="logicalShards: 32"), cluster(2), "logicalShards cannot be reduced"),
        (cluster(2, more="logicalShards: 128"), cluster(2), "logicalShards cannot be raised"),
        (cluster(2, more="postgres: {storage: {size: 1Ti}}"), cluster(2), "storage cannot be changed"),
        (cluster(65), None, "cannot exceed logicalShards"),
        (cluster(2, more="shard: 3"), None, "document 1: spec.shard: unknown field"),
        (cluster(2).replace("ShardedCluster", "Shardedcluster"), None, "kind: should be 'ShardedCluster'"),
        (cluster(2).replace("apiVersion", "version"), None, "needs `kind` and `apiVersion`"),
        (cluster(2) + "---\n" + cluster(3), None, "document 2: shop is defined twice"),
        (cluster(2, name="shops"), cluster(2), "no cluster in common"),
        (cluster(2), cluster(1, namespace="a") + "---\n" + cluster(1, namespace="b"), "a/shop or b/shop"),
        (CONFIG_MAP, None, "no resource with `kind: ShardedCluster`"),
        (cluster(2), "", "no resource with `kind: ShardedCluster`"),
        ("spec:\n\tshards: 2", None, "line 2"),
        (b"\xff\x00\x01", None, "not valid YAML"),
    ],
    ids=lambda value: "" if not isinstance(value, str) or "\n" in value else value,
)
def test_what_cannot_be_applied_is_refused_with_its_cause(run, new, old, cause):
    result = run(new, old)
    assert (result.exit_code, result.stdout) == (1, "")
    assert cause in result.stderr


def test_standard_input_cannot_be_both_files(run):
    assert "only one of" in run(cluster(2), None, "--from", "-").stderr
