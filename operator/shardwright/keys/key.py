"""The shard key's column and type, and the values that it accepts."""

import re
from dataclasses import dataclass
from typing import Literal
from uuid import UUID

Key = int | str | UUID
KeyType = Literal["bigint", "uuid", "text"]

_INTEGER = re.compile(r"\s*[-+]?0*[0-9]{1,19}\s*", re.ASCII)
_NOT_STORABLE = re.compile("[\0\ud800-\udfff]")
_EXPECTED: dict[KeyType, str] = {
    "bigint": "an int that fits 64 bits, or its digits",
    "uuid": "a uuid.UUID, or its text",
    "text": "a str without NUL characters or lone surrogates",
}


class InvalidKeyError(ValueError):
    """The value cannot be a key of this cluster."""


@dataclass(frozen=True)
class KeySpec:
    column: str
    type: KeyType = "bigint"
    strategy: str = "hash"

    def parse(self, value: object) -> Key:
        """The value as PostgreSQL would store it in the key column, so that 42 and "42" agree."""
        key = self._convert(value)
        if key is None:
            raise InvalidKeyError(
                f"{value!r:.80} is not a {self.type} key ({self.column}): pass {_EXPECTED[self.type]}"
            )
        return key

    def _convert(self, value: object) -> Key | None:
        match self.type, value:
            case "bigint", int() as number if not isinstance(number, bool) and -(2**63) <= number < 2**63:
                return number
            case "bigint", str() as text if _INTEGER.fullmatch(text):
                return self._convert(int(text))
            case "uuid", UUID() as uuid:
                return uuid
            case "uuid", str() as text:
                try:
                    return UUID(text)
                except ValueError:
                    return None
            case "text", str() as text if not _NOT_STORABLE.search(text):
                return text
        return None
