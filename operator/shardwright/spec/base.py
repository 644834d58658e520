"""What the models of both resources share."""

from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

GROUP = "shardwright.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"


class Model(BaseModel):
    """Immutable; snake_case in Python and camelCase on the wire. Docstrings become the CRD's descriptions."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        use_attribute_docstrings=True,
        frozen=True,
        extra="ignore",
    )

    def to_wire(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


class SpecModel(Model):
    """Written by users, so a misspelt field is an error."""

    model_config = ConfigDict(extra="forbid")


class Metadata(Model):
    name: str
    namespace: str = "default"
    uid: str = ""
    generation: int = 0


def rule(expression: str, message: str, **more: str) -> dict[str, str]:
    """A CEL rule, which the API server checks at apply time."""
    return {"rule": expression, "message": message, **more}


def cel(*rules: dict[str, str]) -> dict[str, Any]:
    return {"x-kubernetes-validations": list(rules)}
