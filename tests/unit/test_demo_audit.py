"""The demo's verdict fails when it should."""

from collections import Counter
from uuid import uuid4

from hack.demo.audit import Audit

A, B, UNACKNOWLEDGED = uuid4(), uuid4(), uuid4()


def test_each_write_found_once_passes_whatever_became_of_the_unacknowledged():
    assert Audit.of([A, B], Counter([A, B, UNACKNOWLEDGED])).passed


def test_a_missing_write_fails():
    audit = Audit.of([A, B], Counter([A, UNACKNOWLEDGED]))
    assert (audit.missing, audit.passed) == (1, False)


def test_a_doubled_write_fails():
    audit = Audit.of([A, B], Counter([A, B, B]))
    assert (audit.doubled, audit.passed) == (1, False)


def test_no_writes_at_all_fails():
    assert not Audit.of([], Counter()).passed
