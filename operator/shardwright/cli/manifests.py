"""Reading ShardedClusters from YAML files, and judging a change as the API server would."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import click
import yaml
from pydantic import BaseModel

from shardwright.spec import API_VERSION, GROUP, ShardedCluster, SpecError, parse_cluster

_TRANSITION_RULES = {
    "self == oldSelf": operator.eq,
    "self >= oldSelf": operator.ge,
    "self <= oldSelf": operator.le,
}


@dataclass(frozen=True)
class Manifest:
    cluster: ShardedCluster
    namespace: str | None
    """None where the file leaves it to kubectl."""

    @property
    def title(self) -> str:
        return f"{self.namespace}/{self.cluster.name}" if self.namespace else self.cluster.name


def read_manifests(file: IO[bytes]) -> list[Manifest]:
    """The file's ShardedClusters, of which there must be one or more. Other resources are passed over."""
    source = getattr(file, "name", "<stdin>")
    try:
        documents = list(yaml.safe_load_all(file))
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise click.ClickException(f"{source} is not valid YAML: {error}") from None
    manifests: dict[str, Manifest] = {}
    for number, document in enumerate(documents, 1):
        try:
            for resource in _clusters_in(document):
                cluster = parse_cluster(resource | {"status": None})
                manifest = Manifest(cluster, resource["metadata"].get("namespace"))
                if manifests.setdefault(manifest.title, manifest) is not manifest:
                    raise SpecError(f"{manifest.title} is defined twice: remove one")
        except SpecError as error:
            raise click.ClickException(f"{source}, document {number}: {error}") from None
    if not manifests:
        raise click.ClickException(f"{source} has no resource with `kind: ShardedCluster`: check the file")
    return list(manifests.values())


def _clusters_in(document: Any) -> Iterator[dict[str, Any]]:
    if document is None:
        return
    if not isinstance(document, dict) or not document.get("kind") or not document.get("apiVersion"):
        raise SpecError(f"a resource needs `kind` and `apiVersion` (for a ShardedCluster, {API_VERSION})")
    kind, ours = str(document["kind"]), str(document["apiVersion"]).startswith(f"{GROUP}/")
    if kind.endswith("List") and isinstance(document.get("items"), list):
        for item in document["items"]:
            yield from _clusters_in(item)
    elif kind == "ShardedCluster" or (ours and kind != "ShardMove"):
        yield document


def earlier_version(new: Manifest, olds: list[Manifest]) -> Manifest | None:
    """A file that names no namespace stands for the cluster of that name in any."""
    named = [old for old in olds if old.cluster.name == new.cluster.name]
    matches = [old for old in named if old.namespace == new.namespace] or [
        old for old in named if not (old.namespace and new.namespace)
    ]
    if len(matches) > 1:
        choices = " or ".join(old.title for old in matches)
        raise click.ClickException(f"{new.title} could be {choices}: set its metadata.namespace")
    return matches[0] if matches else None


def refusals(old: BaseModel, new: BaseModel, path: str = "spec") -> Iterator[str]:
    """The messages of the CRD's own rules that this change would break."""
    for name, field in type(new).model_fields.items():
        before, after, here = getattr(old, name), getattr(new, name), f"{path}.{field.alias or name}"
        extra: Any = field.json_schema_extra or {}
        for rule in extra.get("x-kubernetes-validations", []):
            if "oldSelf" in rule["rule"] and not _TRANSITION_RULES[rule["rule"]](after, before):
                yield f"{here}: {rule['message']}"
        if isinstance(before, BaseModel) and isinstance(after, BaseModel):
            yield from refusals(before, after, here)
