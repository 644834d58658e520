"""Which keys belong in a bucket."""

from dataclasses import dataclass

from shardwright.keys.hashing import partition_hash
from shardwright.keys.key import Key


@dataclass(frozen=True)
class Rule:
    """A hash remainder, listed keys, or else a range; in each case less the excluded keys.

    A range includes `lower` and stops before `upper`, and None leaves that side open. Text is ordered
    by its bytes.
    """

    modulus: int | None = None
    remainder: int | None = None
    keys: frozenset[Key] | None = None
    lower: Key | None = None
    upper: Key | None = None
    excluded: frozenset[Key] = frozenset()

    def admits(self, key: Key) -> bool:
        if key in self.excluded:
            return False
        if self.modulus is not None:
            return partition_hash(key) % self.modulus == self.remainder
        if self.keys is not None:
            return key in self.keys
        # One cluster's keys all have one type, which the annotation cannot say.
        return (self.lower is None or self.lower <= key) and (self.upper is None or key < self.upper)  # type: ignore[operator]
