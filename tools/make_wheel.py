"""Packs the Python client and an installed tree as a wheel, with `weft` and `weftd` commands.

usage: make_wheel.py TREE DIRECTORY
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from manylinux import platform_tag
from sources import ROOT

ADDITIONS = """
[project.scripts]
weft = "weft_programs:main"
weftd = "weft_programs:main"

[tool.distutils.bdist_wheel]
plat-name = "{tag}"
"""
# NVIDIA's own packages stand in for the tree's copy of NVRTC and its headers.
NVRTC = [f"nvidia-cuda-{part}>=13.0,<14" for part in ("nvrtc", "runtime", "cccl", "crt")]


def make_wheel(tree: Path, directory: Path) -> Path:
    with tempfile.TemporaryDirectory() as temporary:
        project = Path(temporary)
        litter = shutil.ignore_patterns("__pycache__", "*.egg-info")
        shutil.copytree(ROOT / "client/python", project / "client/python", ignore=litter)
        programs = project / "client/python/weft_programs"
        shutil.copytree(tree, programs, dirs_exist_ok=True)
        shutil.rmtree(programs / "libexec/weft/cuda")
        for name in ("LICENSE", "base/VERSION", "docs/users/python.md"):
            (project / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, project / name)
        additions = ADDITIONS.format(tag=platform_tag(programs))
        start = "\ndependencies = ["
        needs = start + "".join(f'"{package}", ' for package in NVRTC)
        settings = (ROOT / "pyproject.toml").read_text().replace(start, needs)
        (project / "pyproject.toml").write_text(settings + additions)
        (project / "MANIFEST.in").write_text("graft client/python/weft_programs\n")
        pip = [sys.executable, "-m", "pip", "wheel", "-q", "--no-index", "--no-build-isolation"]
        subprocess.check_call([*pip, "--no-deps", "--wheel-dir", "wheels", "."], cwd=project)
        (wheel,) = (project / "wheels").iterdir()
        directory.mkdir(parents=True, exist_ok=True)
        # An earlier one may have another tag, and then `pip install weft-*.whl` would find two.
        for earlier in directory.glob("weft-*.whl"):
            earlier.unlink()
        return Path(shutil.copy(wheel, directory))


if __name__ == "__main__":
    made = make_wheel(Path(sys.argv[1]), Path(sys.argv[2]))
    print(f"{made}: {made.stat().st_size >> 20}M")
