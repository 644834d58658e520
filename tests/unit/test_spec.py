import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import yaml

from shardwright.spec import SpecError, parse_cluster
from shardwright.spec.crd import custom_resource_definitions
from shardwright.spec.values import amount, duration

ROOT = Path(__file__).parents[2]


def cluster(**spec):
    return {
        "metadata": {"name": "shop"},
        "spec": {"key": {"column": "id"}, "placement": {"shards": 2}} | spec,
    }


def test_a_field_with_no_value_takes_its_default():
    blank = yaml.safe_load("postgres:\n  parameters:\n  storage:\nresharding:\n")
    assert parse_cluster(cluster(**blank)) == parse_cluster(cluster())


def test_the_wire_form_parses_back():
    parsed = parse_cluster(cluster(schema={"migrations": [{"configMap": "tables"}]}))
    assert parsed.spec.schema_.migrations[0].config_map == "tables"
    assert parse_cluster(parsed.to_wire()) == parsed


@pytest.mark.parametrize(
    ("resource", "message"),
    [
        (cluster(logicalshards=8), "spec.logicalshards: unknown field"),
        (cluster(logical_shards=8), "spec.logical_shards: unknown field"),
        (cluster(key={}), "spec.key.column: this field is required"),
        (cluster(placement=4), "spec.placement: should be a mapping"),
        (cluster(placement={"shards": True}), "spec.placement.shards: should be a valid integer"),
        (cluster(schema={"migrations": [{}]}), "spec.schema.migrations[0].configMap: this field is required"),
        (cluster(postgres={"parameters": {"jit": False}}), "spec.postgres.parameters.jit: must be a whole"),
        (cluster() | {"kind": "Deployment"}, "kind: should be 'ShardedCluster'"),
        (None, "the resource: should be a mapping"),
    ],
)
def test_an_error_names_the_field_and_the_cause(resource, message):
    with pytest.raises(SpecError) as error:
        parse_cluster(resource)
    assert str(error.value).startswith(message)


def test_every_fault_is_reported_at_once():
    with pytest.raises(SpecError, match=r"spec\.logicalShards: .*; spec\.resharding\.rollbackWindow: "):
        parse_cluster(cluster(logicalShards=0, resharding={"rollbackWindow": "soon"}))


def test_quantities_and_durations():
    assert [amount(q) for q in (7, "500m", "1.5Ki", "2M", "10Gi")] == [7, 0.5, 1536, 2_000_000, 10 * 2**30]
    assert [duration(d) for d in ("0s", "1h30m5s")] == [timedelta(0), timedelta(seconds=5405)]


def test_kubectl_explain_describes_every_field():
    def undescribed(schema, path):
        for name, field in schema.get("items", schema).get("properties", {}).items():
            if not field.get("description"):
                yield f"{path}.{name}"
            yield from undescribed(field, f"{path}.{name}")

    for crd in custom_resource_definitions():
        schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        assert list(undescribed(schema, "")) == [".apiVersion", ".kind", ".metadata"]


def test_the_generator_notices_a_stale_file_and_repairs_it(tmp_path):
    for directory in ("hack", "crds", "docs", "charts/shardwright/templates"):
        (tmp_path / directory).mkdir(parents=True)
    script = tmp_path / "hack/generate.py"
    script.write_text((ROOT / "hack/generate.py").read_text())

    def generate(*arguments):
        return subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True)

    generate()
    (tmp_path / "crds/shardmoves.yaml").write_text("edited")
    assert generate("--check").stderr.startswith("Out of date: crds/shardmoves.yaml. Run")
    assert generate().stdout == "Wrote crds/shardmoves.yaml\n"
    assert generate("--check").returncode == 0
