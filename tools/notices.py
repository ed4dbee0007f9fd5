"""Prints the licences of an installed tree's third-party code: notices.py TREE ENVIRONMENTS."""

import json
import sys
from pathlib import Path

# Headers that are compiled into the programs.
COMPILED_IN = {
    "cereal",
    "cli11",
    "cuda-nvtx-dev",
    "eigen",
    "libboost-headers",
    "nanobind",
    "nlohmann_json",
}
# Headers that come with NVRTC.
FOR_KERNELS = {"cuda-cccl_linux-64", "cuda-cudart-dev_linux-64"}


def main(tree: Path, *environments: Path) -> None:
    libraries = {path.name for path in tree.rglob("*.so*")}
    print("Weft is under the Apache License 2.0. It comes with the following.")
    records = [record for each in environments for record in each.glob("conda-meta/*.json")]
    # A package that is in several environments is described as it is in the first.
    packages = (json.loads(record.read_text()) for record in reversed(records))
    for _, package in sorted({package["name"]: package for package in packages}.items()):
        bundled = libraries & {Path(file).name for file in package["files"]}
        if package["name"] in FOR_KERNELS:
            bundled = {"Headers for kernels."}
        if not bundled and package["name"] not in COMPILED_IN:
            continue
        print(f"\n{'=' * 79}\n{package['name']} {package['version']}: {package['license']}")
        print(" ".join(sorted(bundled)) or "Compiled into the programs.")
        for text in sorted(Path(package["extracted_package_dir"]).glob("info/licenses/**/*")):
            if text.is_file():
                print("\n" + text.read_text(errors="replace"))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
