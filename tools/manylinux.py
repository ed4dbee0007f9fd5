"""Finds the manylinux tag (PEP 600) that an installed tree's programs and libraries qualify for."""

import os
import re
import subprocess
import sys
from pathlib import Path

# The tree brings every library but these, which are glibc's.
SYSTEM_LIBRARIES = {
    "ld-linux-x86-64.so.2",
    "libc.so.6",
    "libdl.so.2",
    "libm.so.6",
    "libpthread.so.0",
    "libresolv.so.2",
    "librt.so.1",
    "libutil.so.1",
}


def is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def describe(binary: Path, tool: str, flag: str) -> str:
    program = Path(os.environ["WEFT_BUILD_ENV"], f"bin/x86_64-conda-linux-gnu-{tool}")
    return subprocess.check_output([program, flag, binary], text=True, env={"LC_ALL": "C"})


def glibc_needed(binary: Path, bundled: set[str]) -> tuple[int, int]:
    """The tree's tag. Raises ValueError if the tree needs more than glibc and any x86-64."""
    if level := re.search(r"ISA needed:.*(x86-64-v\d)", describe(binary, "readelf", "--notes")):
        raise ValueError(f"{binary} needs a processor with {level[1]}")
    headers = describe(binary, "objdump", "--private-headers")
    libraries = set(re.findall(r"^ +NEEDED +(\S+)", headers, re.MULTILINE))
    if missing := libraries - bundled - SYSTEM_LIBRARIES:
        raise ValueError(f"{binary} needs {', '.join(sorted(missing))}, which the tree lacks")
    latest = (2, 5)  # The oldest glibc that has a tag.
    for library, versions in re.findall(r"required from (\S+):\n((?: +0x.*\n)+)", headers):
        if library not in SYSTEM_LIBRARIES:
            continue
        for line in versions.splitlines():
            version = line.split()[-1]
            if not (release := re.fullmatch(r"GLIBC_(\d+)\.(\d+)(\.\d+)?", version)):
                raise ValueError(f"{binary} needs {version}, which names no release of glibc")
            latest = max(latest, (int(release[1]), int(release[2])))
    return latest


def platform_tag(tree: Path) -> str:
    binaries = [path for path in tree.rglob("*") if path.is_file() and is_elf(path)]
    bundled = {path.name for path in binaries}
    major, minor = max(glibc_needed(path, bundled) for path in binaries)
    return f"manylinux_{major}_{minor}_x86_64"


if __name__ == "__main__":
    print(platform_tag(Path(sys.argv[1])))
