"""Writes the Python client's descriptor set and type stubs from proto/, after a change there.

usage: ./dev messages [DIRECTORY]
"""

import os
import subprocess
import sys
from pathlib import Path

from sources import CACHE, ROOT, tool


def write_messages(directory: Path) -> None:
    """Writes into `directory`/weft/v1."""
    package = directory / "weft/v1"
    package.mkdir(parents=True, exist_ok=True)
    protos = sorted((ROOT / "proto/weft/v1").glob("*.proto"))
    environment = Path(os.environ.get("WEFT_BUILD_ENV", CACHE / "build"))
    protoc = [str(environment / "bin/protoc"), f"-I{ROOT}/proto", *map(str, protos)]
    subprocess.check_call([*protoc, "--include_imports", f"-o{package}/descriptors.binpb"])
    # The stubs are made from the set, which has no comments, so they change only with the API.
    subprocess.check_call(
        [
            protoc[0],
            f"--descriptor_set_in={package}/descriptors.binpb",
            f"--plugin={tool('protoc-gen-mypy')}",
            f"--mypy_out=quiet:{directory}",
            *(f"weft/v1/{proto.name}" for proto in protos),
        ]
    )


if __name__ == "__main__":
    write_messages(Path(sys.argv[1]) if sys.argv[1:] else ROOT / "client/python")
