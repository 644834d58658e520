"""The CustomResourceDefinitions, derived from the models."""

from typing import Any

from shardwright.spec.base import GROUP, VERSION, Model
from shardwright.spec.cluster import ShardedCluster
from shardwright.spec.move import ShardMove

Json = dict[str, Any]

CLUSTER_PLURAL = "shardedclusters"
MOVE_PLURAL = "shardmoves"


def custom_resource_definitions() -> list[Json]:
    age = _column("Age", "date", ".metadata.creationTimestamp")
    cluster_columns = [
        _column("Shards", "integer", ".spec.placement.shards"),
        _column("Buckets", "integer", ".spec.logicalShards"),
        _column("Available", "string", _condition("Available", "status")),
        _column("Ready", "string", _condition("Ready", "status")),
        _column("To-Move", "integer", ".status.plan.buckets"),
        _column("Status", "string", _condition("Ready", "reason")),
        age,
        _column("Way-Back", "string", ".status.wayBack.until", wide=True),
        _column("Schema", "string", ".status.schema.applied", wide=True),
        _column("Message", "string", _condition("Ready", "message"), wide=True),
    ]
    move_columns = [
        _column("Cluster", "string", ".spec.cluster"),
        _column("Source", "string", ".spec.source"),
        _column("Target", "string", ".spec.target"),
        _column("Phase", "string", ".status.phase"),
        _column("Moved", "integer", ".status.bucketsMoved"),
        _column("Copied", "integer", ".status.bytesCopied"),
        _column("Lag", "integer", ".status.lagBytes"),
        age,
        _column("Way-Back", "string", ".status.wayBack.until", wide=True),
        _column("Blocker", "string", ".status.blocker", wide=True),
    ]
    scale = {
        "specReplicasPath": ".spec.placement.shards",
        "statusReplicasPath": ".status.shardCount",
        "labelSelectorPath": ".status.selector",
    }
    return [
        _definition(ShardedCluster, CLUSTER_PLURAL, "shc", cluster_columns, {"status": {}, "scale": scale}),
        _definition(ShardMove, MOVE_PLURAL, "shm", move_columns, {"status": {}}),
    ]


def _definition(model: type[Model], plural: str, short: str, columns: list[Json], subresources: Json) -> Json:
    kind = model.__name__
    schema = model.model_json_schema(by_alias=True)
    schema = _structural(schema, schema.pop("$defs"))
    schema["properties"] |= {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
    }
    schema["required"] = ["spec"]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": kind,
                "listKind": f"{kind}List",
                "plural": plural,
                "singular": kind.lower(),
                "shortNames": [short],
                "categories": ["shardwright"],
            },
            "versions": [
                {
                    "name": VERSION,
                    "served": True,
                    "storage": True,
                    "subresources": subresources,
                    "additionalPrinterColumns": columns,
                    "schema": {"openAPIV3Schema": schema},
                }
            ],
        },
    }


def _structural(schema: Json, definitions: Json) -> Json:
    """Rewrites pydantic's JSON Schema in the subset that Kubernetes accepts."""
    node = dict(schema)
    if "anyOf" in node:  # only ever `X | None`, which is a field that is not required
        (present,) = (choice for choice in node.pop("anyOf") if choice != {"type": "null"})
        node = present | node
    if "$ref" in node:
        node = definitions[node.pop("$ref").rpartition("/")[2]] | node
    node.pop("title", None)
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if "description" in node:
        node["description"] = " ".join(node["description"].split())
    if node.get("default") in (None, [], {}):
        node.pop("default", None)

    if "properties" in node:
        node.pop("additionalProperties", None)
        node["properties"] = {name: _structural(p, definitions) for name, p in node["properties"].items()}
        if "default" in node:
            node["default"] = {}  # the API server then fills in the fields' own defaults
    for child in ("items", "additionalProperties"):
        if child in node:
            node[child] = _structural(node[child], definitions)
    return node


def _column(name: str, kind: str, path: str, *, wide: bool = False) -> Json:
    return {"name": name, "type": kind, "jsonPath": path} | ({"priority": 1} if wide else {})


def _condition(kind: str, field: str) -> str:
    return f'.status.conditions[?(@.type=="{kind}")].{field}'
