"""The chart and the kustomize manifests, rendered by the real helm and kubectl."""

import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

from shardwright.spec import parse_cluster

ROOT = Path(__file__).resolve().parents[2]
CHART = "charts/shardwright"


def run(*command):
    return subprocess.run(command, cwd=ROOT, text=True, capture_output=True)


def tool(*command):
    return run("hack/cluster", "tool", *command)


def objects(result):
    assert result.returncode == 0, result.stderr
    documents = filter(None, yaml.safe_load_all(result.stdout))
    return {(document["kind"], document["metadata"]["name"]): document for document in documents}


def template(*settings):
    flags = [f"--set={setting}" for setting in settings]
    return tool("helm", "template", "shardwright", CHART, "--namespace", "operators", *flags)


def pod_of(rendered):
    return rendered["Deployment", "shardwright"]["spec"]["template"]


def container_of(rendered):
    [container] = pod_of(rendered)["spec"]["containers"]
    return container


def images_of(rendered):
    container = container_of(rendered)
    env = {variable["name"]: variable.get("value") for variable in container["env"]}
    return container["image"], env["SHARDWRIGHT_MOVER_IMAGE"], env["SHARDWRIGHT_POSTGRES_IMAGE"]


@pytest.fixture(scope="module")
def default():
    return objects(template())


def test_the_chart_lints():
    result = tool("helm", "lint", "--strict", CHART)
    assert result.returncode == 0, result.stdout


def test_by_default_it_manages_all_namespaces(default):
    assert container_of(default)["args"] == ["operator"]
    [subject] = default["ClusterRoleBinding", "shardwright"]["subjects"]
    assert subject == {"kind": "ServiceAccount", "name": "shardwright", "namespace": "operators"}


def test_for_one_namespace_it_gets_the_same_rights_there_and_nothing_cluster_wide(default):
    rendered = objects(template("watchNamespace=shop", "crds.install=false"))
    assert container_of(rendered)["args"] == ["operator", "--namespace", "shop"]
    assert {key for key, value in rendered.items() if value["metadata"].get("namespace") != "operators"} == {
        ("Role", "shardwright"),
        ("RoleBinding", "shardwright"),
    }
    assert rendered["Role", "shardwright"]["metadata"]["namespace"] == "shop"
    assert rendered["RoleBinding", "shardwright"]["metadata"]["namespace"] == "shop"
    assert rendered["Role", "shardwright"]["rules"] == default["ClusterRole", "shardwright"]["rules"]


def test_the_operator_cannot_edit_a_spec_list_secrets_or_delete_data(default):
    granted = {
        (resource, verb)
        for rule in default["ClusterRole", "shardwright"]["rules"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }
    assert ("shardedclusters/status", "patch") in granted
    assert not [right for right in granted if {"*", "escalate", "bind", "pods/exec"} & set(right)]
    assert not granted & {
        ("shardedclusters", "patch"),
        ("shardedclusters", "update"),
        ("secrets", "list"),
        ("secrets", "delete"),
        ("persistentvolumeclaims", "delete"),
    }


def test_the_pod_meets_the_restricted_profile(default):
    pod, container = pod_of(default)["spec"]["securityContext"], container_of(default)["securityContext"]
    assert pod["runAsNonRoot"] is True
    assert pod["seccompProfile"] == {"type": "RuntimeDefault"}
    assert container["allowPrivilegeEscalation"] is False
    assert container["capabilities"] == {"drop": ["ALL"]}


def test_uninstalling_keeps_the_crds_and_so_every_cluster(default):
    for name in ("shardedclusters.shardwright.dev", "shardmoves.shardwright.dev"):
        annotations = default["CustomResourceDefinition", name]["metadata"]["annotations"]
        assert annotations["helm.sh/resource-policy"] == "keep"


def test_values_reach_the_deployment_and_cannot_break_its_selector():
    rendered = objects(
        template(
            "replicas=2",
            "image.repository=registry.example.com:5000/operator",
            "image.tag=v2",
            "postgresImage.repository=registry.example.com/postgres",
            "postgresImage.tag=v3",
            "podLabels.team=data",
            r"podLabels.app\.kubernetes\.io/name=other",
        )
    )
    operator = "registry.example.com:5000/operator:v2"
    assert images_of(rendered) == (operator, operator, "registry.example.com/postgres:v3")
    deployment, labels = rendered["Deployment", "shardwright"]["spec"], pod_of(rendered)["metadata"]["labels"]
    assert deployment["replicas"] == 2
    assert labels["team"] == "data"
    assert deployment["selector"]["matchLabels"].items() <= labels.items()
    assert rendered["Service", "shardwright-metrics"]["spec"]["selector"].items() <= labels.items()


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("replicas=3", "replicas"),
        ("replicaCount=2", "replicaCount"),
        ("watchNamespace=Not_A_Name", "watchNamespace"),
        ("image.repository=shardwright/operator:v1", "repository"),
        ("image.pullPolicy=Sometimes", "pullPolicy"),
        ("crds.install=maybe", "install"),
    ],
)
def test_bad_values_are_refused_by_name(setting, named):
    result = template(setting)
    assert result.returncode != 0
    assert "schema" in result.stderr
    assert named in result.stderr


def test_the_chart_and_the_package_have_one_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    chart = yaml.safe_load((ROOT / CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == version


def test_the_kustomize_base_is_in_step_with_the_chart():
    result = run("hack/manifests", "--check")
    assert result.returncode == 0, result.stdout + result.stderr


def test_an_overlay_renames_all_three_images():
    rendered = objects(tool("kubectl", "kustomize", "manifests/examples/own-registry"))
    assert ("Namespace", "shardwright-system") in rendered
    assert all(image.startswith("registry.example.com/") for image in images_of(rendered))


def test_the_shop_example_is_valid():
    schema, resource = yaml.safe_load_all((ROOT / "manifests/examples/shop.yaml").read_text())
    spec = parse_cluster(resource).spec
    assert spec.placement.shards == 2
    assert [source.config_map for source in spec.schema_.migrations] == [schema["metadata"]["name"]]
