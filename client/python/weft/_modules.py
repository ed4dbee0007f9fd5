"""Modules of device code, from files and from text."""

import math
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal, TypeAlias, TypedDict

import numpy as np

from weft import v1
from weft._errors import InvalidArgument
from weft._parts import first_line_of, printable

PathLike: TypeAlias = str | os.PathLike[str]

_SOURCE_SUFFIXES = (".cu", ".cuh", ".h", ".hpp", ".cc", ".cpp")
_OCTAL_ESCAPES = {0xDC00 + byte: f"\\{byte:o}" for byte in range(0x80, 0x100)}
_INCLUDE = re.compile(r'^([ \t]*#[ \t]*include[ \t]*["<])([^">\n]+)(?=[">])', re.MULTILINE)


class ModuleOptions(TypedDict, total=False):
    """A module's content, in place of a file, and how to compile it.

    Attributes:
      source: CUDA C++.
      ptx, cubin: compiled kernels. A cubin needs a GPU.
      include: directories to find headers in. Those that are included are sent along.
      define: macros and their values. True and None are 1, and False is 0.
      flags: for the compiler, such as "--use_fast_math".
      compiler: "nvcc" for device code that only nvcc compiles.
      unchecked: Weft doesn't read its code, so its tasks must declare their accesses.
    """

    source: str
    ptx: str
    cubin: bytes
    include: Iterable[PathLike]
    define: Mapping[str, str | int | float | np.generic | None]
    flags: Iterable[str]
    compiler: Literal["nvrtc", "nvcc"]
    unchecked: bool


def _read_text(file: Path) -> str:
    raw = file.read_bytes()
    if raw.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise InvalidArgument(f"{file} is UTF-16\n  save it as UTF-8")
    # A byte that isn't UTF-8 becomes an octal escape, which a comment ignores, and which in a
    # literal is the same byte.
    text = raw.decode("utf-8-sig", "surrogateescape").translate(_OCTAL_ESCAPES)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _add_headers(module: v1.Module, beside: Path, directories: list[Path]) -> None:
    """Adds the headers that the source includes, directly or not, to the module.

    The daemon sees no directories, so each header gets a unique flat name, and each #include is
    rewritten to use it.
    """
    names: dict[Path, str] = {}
    unread: list[Path] = []

    def rewrite_includes(text: str, here: Path) -> str:
        def one(include: re.Match[str]) -> str:
            start, spelling = include.groups()
            for directory in [here, *directories] if start.endswith('"') else directories:
                if (file := (directory / spelling).resolve()).is_file():
                    if file not in names:
                        names[file] = f"weft_{len(names)}_{file.name}"
                        unread.append(file)
                    return f"{start}{names[file]}"
            return include[0]

        return _INCLUDE.sub(one, text)

    module.source = rewrite_includes(module.source, beside)
    for file in unread:
        text = rewrite_includes(_read_text(file), file.parent)
        module.headers.add(name=names[file], file=printable(str(file)), text=text)


def _as_list(items: Iterable[PathLike]) -> list[str]:
    return [os.fspath(item) for item in ([items] if isinstance(items, str | Path) else items)]


def _macro_text(value: object) -> str:
    """A macro's value as C++. `True` must become 1, since `#if` takes an unknown name for 0."""
    if value is None:
        return "1"
    if isinstance(value, int | np.bool_):
        return str(int(value))
    if isinstance(value, float | np.floating) and not math.isfinite(value):
        return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
    return str(value)


def read_module(file: PathLike | None, options: ModuleOptions, caller: v1.Location) -> v1.Module:
    if unknown := options.keys() - ModuleOptions.__annotations__.keys():
        raise TypeError(f"a module has no option {min(unknown)!r}")
    if (file is not None) + len(options.keys() & {"source", "ptx", "cubin"}) != 1:
        raise InvalidArgument("a module has one of a file, source=, ptx= and cubin=")
    module = v1.Module(
        location=caller,
        defines={name: _macro_text(value) for name, value in options.get("define", {}).items()},
        unchecked=options.get("unchecked", False),
        flags=_as_list(options.get("flags", ())),
        compiler=options.get("compiler", "nvrtc").upper(),  # type: ignore[arg-type]
    )
    path = Path(caller.file if file is None else file)
    if file is not None:
        suffix = path.suffix.lower()
        if suffix == ".cubin":
            module.cubin = path.read_bytes()
        elif suffix == ".so":
            module.library = path.read_bytes()
        elif suffix == ".ptx":
            module.ptx = _read_text(path).removesuffix("\0")
        elif suffix in _SOURCE_SUFFIXES:
            module.source = _read_text(path)
        else:
            raise InvalidArgument(
                f"{str(file)[:80]!r} isn't a kind of module\n"
                "  name a .cu, .ptx, .cubin or .so file, or pass source=TEXT"
            )
        module.location.file, module.location.line = printable(str(path)), 1
    elif "source" in options:
        module.source = options["source"]
        module.location.line = first_line_of(module.source, caller.file, caller.line)
    elif "ptx" in options:
        module.ptx = options["ptx"].removesuffix("\0")
    else:
        module.cubin = options["cubin"]

    directories = [Path(directory) for directory in _as_list(options.get("include", ()))]
    for directory in directories:
        if not directory.is_dir():
            raise InvalidArgument(f'there is no directory "{directory}" to include from')
    if module.HasField("source"):
        _add_headers(module, path.parent, directories)
    return module
