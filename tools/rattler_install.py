"""Installs an environment file in a prefix, on a machine that has no conda client."""

import asyncio
import sys
from pathlib import Path

import rattler
import yaml


async def install(prefix: Path, file: Path) -> None:
    environment = yaml.safe_load(file.read_text())
    records = await rattler.solve(
        [channel for channel in environment["channels"] if channel != "nodefaults"],
        environment["dependencies"],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]), Path(sys.argv[2])))
