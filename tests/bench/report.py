"""The benchmarks' results, as the table in the docs."""

import os
import platform
import re
import statistics
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support.servers import bin_dir

DOCS = Path(__file__).parents[2] / "docs"


@dataclass
class Row:
    what: str
    ours: str
    beside: str = ""
    result: str = ""
    target: str = ""
    met: bool | None = None

    def __str__(self):
        verdict = {True: "yes", False: "**no**", None: ""}[self.met]
        return f"| {' | '.join((self.what, self.ours, self.beside, self.result, self.target, verdict))} |"


def percentile(values, percent):
    return statistics.quantiles(values, n=100, method="inclusive")[percent - 1]


def ms(seconds):
    return f"{seconds * 1000:.1f} ms"


def table(rows):
    server = subprocess.check_output([bin_dir() / "postgres", "--version"], text=True).split()[2]
    machine = f"{os.cpu_count()} {platform.machine()} cores, PostgreSQL {server}, Python {platform.python_version()}"
    header = ["| What | Shardwright | Beside | Result | Target | Met |", "|---|---|---|---|---|---|"]
    return "\n".join([*header, *map(str, rows), "", f"Measured on {machine}."])


def publish(section, rows):
    page = DOCS / "performance.md"
    opening, closing = f"<!-- {section}: written by make bench -->", f"<!-- end of {section} -->"
    between = re.compile(f"{re.escape(opening)}.*{re.escape(closing)}", re.DOTALL)
    text, found = between.subn(lambda _: f"{opening}\n{table(rows)}\n{closing}", page.read_text())
    assert found == 1, f"{page} has no section {section}"
    page.write_text(text)
