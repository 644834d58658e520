"""Kubernetes' small value types: quantities, durations and names."""

import re
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Any

from pydantic import AfterValidator, Field, PlainValidator, WithJsonSchema

_UNITS = {
    "": Decimal(1),
    "m": Decimal("0.001"),
    **{unit: Decimal(1000**power) for power, unit in enumerate(["k", "M", "G", "T", "P"], 1)},
    **{unit: Decimal(1024**power) for power, unit in enumerate(["Ki", "Mi", "Gi", "Ti", "Pi"], 1)},
}
_NUMBER = r"([0-9]{1,15}(\.[0-9]{1,6})?)"
_QUANTITY = rf"^{_NUMBER}(m|k|M|G|T|P|Ki|Mi|Gi|Ti|Pi)?$"
_DURATION = r"^([0-9]{1,6}(h|m|s)){1,3}$"
_SECONDS = {"h": 3600, "m": 60, "s": 1}
_OBJECT_NAME = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"


def amount(quantity: int | str) -> Decimal:
    """The number that a quantity such as 10Gi or 500m stands for."""
    match = re.fullmatch(_QUANTITY, str(quantity))
    if not match:
        raise ValueError(f"{quantity!r} is not a quantity: write one such as 2, 500m, 512Mi or 10Gi")
    return Decimal(match[1]) * _UNITS[match[3] or ""]


def duration(text: str) -> timedelta:
    if not re.fullmatch(_DURATION, text):
        raise ValueError(f"{text!r} is not a duration: write one such as 0s, 15m or 1h30m")
    return timedelta(seconds=sum(int(n) * _SECONDS[unit] for n, unit in re.findall(r"(\d+)(.)", text)))


def _int_or_string(value: Any) -> int | str:
    if isinstance(value, str) or type(value) is int:
        return value
    raise ValueError("must be a whole number or a string: put quotes around the value")


def _quantity(value: Any) -> int | str:
    quantity = _int_or_string(value)
    amount(quantity)
    return quantity


def _duration(text: str) -> str:
    duration(text)
    return text


def _object_name(name: str) -> str:
    if not re.fullmatch(_OBJECT_NAME, name):
        raise ValueError(f"{name!r} is not a Kubernetes name: use lower-case letters, digits, '-' and '.'")
    return name


IntOrString = Annotated[
    int | str, PlainValidator(_int_or_string), WithJsonSchema({"x-kubernetes-int-or-string": True})
]
Quantity = Annotated[
    int | str,
    PlainValidator(_quantity),
    WithJsonSchema({"x-kubernetes-int-or-string": True, "pattern": _QUANTITY, "maxLength": 24, "minimum": 0}),
]
Duration = Annotated[str, AfterValidator(_duration), WithJsonSchema({"type": "string", "pattern": _DURATION})]
ObjectName = Annotated[
    str, Field(max_length=253, json_schema_extra={"pattern": _OBJECT_NAME}), AfterValidator(_object_name)
]
