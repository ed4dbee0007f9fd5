"""Builds the Python package. On x86-64 Linux it holds all of Weft, unless WEFT_CLIENT_ONLY=1."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent
TREE = ROOT / "dist/weft"

# Before NumPy 2.2.5 `from_dlpack` makes every loan read-only, and before 2.1 it has no DLPack 1.
CLIENT_NEEDS = ["grpcio>=1.59", "numpy>=2.2.5", "protobuf>=4.22", "typing-extensions>=4.4"]
# NVIDIA's own packages stand in for the tree's copy of NVRTC and its headers.
NVRTC = [f"nvidia-cuda-{part}>=13.0,<14" for part in ("nvrtc", "runtime", "cccl", "crt")]

HAS_PROGRAMS = (sys.platform, platform.machine(), platform.libc_ver()[0]) == (
    "linux",
    "x86_64",
    "glibc",
) and os.environ.get("WEFT_CLIENT_ONLY", "0") in ("", "0")


def dev(*words: str | Path) -> str:
    return subprocess.check_output([ROOT / "dev", *words], cwd=ROOT, text=True)


class BuildPackages(build_py):
    def run(self) -> None:
        # An earlier build may have left programs there.
        shutil.rmtree(self.build_lib, ignore_errors=True)
        super().run()
        if HAS_PROGRAMS and not self.editable_mode:
            self._add_programs(Path(self.build_lib))

    def _add_programs(self, packages: Path) -> None:
        # pip deletes its clone, but Bazel's outputs for it are elsewhere, and take gigabytes.
        built_before = (ROOT / "bazel-out").exists()
        try:
            dev("build")
        finally:
            if not built_before and (ROOT / "bazel-out").exists():
                dev("bazel", "clean", "--expunge")
        programs = packages / "weft_programs"
        shutil.copytree(TREE, programs, dirs_exist_ok=True)
        shutil.rmtree(programs / "libexec/weft/cuda")
        for extension in (programs / "lib/python").iterdir():
            extension.rename(packages / extension.name)


class BuildWheel(bdist_wheel):
    def run(self) -> None:
        # What an interrupted build has left there would fail this one.
        shutil.rmtree(str(self.bdist_dir), ignore_errors=True)
        super().run()

    def get_tag(self) -> tuple[str, str, str]:
        if (
            not HAS_PROGRAMS
            or not (programs := Path(f"{self.bdist_dir}/weft_programs/bin")).exists()
        ):
            return super().get_tag()
        # It has an extension for each version of Python.
        tag = dev("exec", sys.executable, "-B", "tools/manylinux.py", programs.parents[1].resolve())
        return "py3", "none", tag.strip()


class Packages(Distribution):
    def has_ext_modules(self) -> bool:
        return HAS_PROGRAMS


commands = [f"{name} = weft_programs:main" for name in ("weft", "weftd")]
setup(
    distclass=Packages,
    cmdclass={"build_py": BuildPackages, "bdist_wheel": BuildWheel},
    install_requires=CLIENT_NEEDS + NVRTC * HAS_PROGRAMS,
    entry_points={"console_scripts": commands * HAS_PROGRAMS},
)
