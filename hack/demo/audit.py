"""Compares the writes that were acknowledged with those that were read back."""

from collections import Counter
from dataclasses import dataclass
from uuid import UUID


@dataclass(frozen=True)
class Audit:
    expected: int
    missing: int
    doubled: int

    @classmethod
    def of(cls, references: list[UUID], found: Counter[UUID]) -> "Audit":
        copies = [found[reference] for reference in references]
        return cls(len(copies), missing=copies.count(0), doubled=sum(count > 1 for count in copies))

    @property
    def passed(self) -> bool:
        return self.expected > 0 and not self.missing and not self.doubled
