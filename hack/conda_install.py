"""Installs linux-64 packages from conda-forge, for machines that have no micromamba.

Usage: conda_install.py PREFIX PACKAGE...
"""

import asyncio
import sys
from pathlib import Path

from rattler import BuildString, GenericVirtualPackage, PackageName, Version, install, solve

# What a Debian 12 machine offers. Stated, since it cannot be detected for another architecture.
SYSTEM = {"__unix": "0", "__linux": "6.1", "__glibc": "2.36"}


async def main(prefix: Path, packages: list[str]) -> None:
    system = [
        GenericVirtualPackage(PackageName(name), Version(at), BuildString("0")) for name, at in SYSTEM.items()
    ]
    records = await solve(
        ["conda-forge"], packages, platforms=["linux-64", "noarch"], virtual_packages=system
    )
    await install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), sys.argv[2:]))
