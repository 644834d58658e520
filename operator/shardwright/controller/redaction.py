"""Keeps passwords out of logs, Events and status, whatever an error from a server may quote."""

import logging
from collections.abc import Iterable

_passwords: set[str] = set()


def conceal(passwords: Iterable[str]) -> None:
    _passwords.update(filter(None, passwords))


def redact(text: str) -> str:
    for password in tuple(_passwords):
        text = text.replace(password, "[password]")
    return text


class RedactingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))
