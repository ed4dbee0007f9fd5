"""The serialized parts of tasks.

Protobuf merges concatenated messages, so a task is assembled from serialized parts: its location,
each operand, its extents. The same parts recur and are cached, which is cheaper than setting a
message's fields one by one. Tasks stay serialized until the graph is sent.
"""

import functools
import linecache
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from weft import v1
from weft._data import Data, Shaped
from weft._errors import InvalidArgument
from weft._expressions import Integer, is_late, to_expression
from weft._values import Extents, to_dtype, to_extents

F = TypeVar("F", bound=Callable[..., bytes])
Over: TypeAlias = "Shaped | Integer | range | Sequence[Integer | range | Sequence[Integer]]"


def _cached(function: F) -> F:
    return cast(F, functools.lru_cache(maxsize=1 << 14)(function))


@_cached
def _field_head(number: int, size: int) -> bytes:
    """The tag and the length that precede a nested message in protobuf's wire format."""
    head = [number << 3 | 2]
    while size >= 0x80:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size])


def as_fields(number: int, messages: Iterable[bytes]) -> bytes:
    return b"".join([_field_head(number, len(message)) + message for message in messages])


@_cached
def location_part(file: str, line: int) -> bytes:
    return v1.Task(location=v1.Location(file=printable(file), line=line)).SerializeToString()


def printable(file: str) -> str:
    return file.encode(errors="replace").decode()


def first_line_of(text: str, file: str, line: int) -> int:
    """The line of `file` where the string `text`, used at `line`, begins; for compile errors."""
    rows = text.split("\n")
    if len(rows) > 1:
        at, longest = max(enumerate(rows), key=lambda row: len(row[1].strip()))
        source = enumerate(linecache.getlines(file), 1)
        starts = [n - at for n, row in source if longest.strip() in row and n > at]
        return min(starts, key=lambda start: abs(start - line), default=line)
    return line


@_cached
def body_part(body: str, prologue: str, file: str, line: int) -> bytes:
    work = v1.ForEach(body=prologue + body, body_line=first_line_of(body, file, line))
    return location_part(file, line) + v1.Task(for_each=work).SerializeToString()


def _bounds(extent: Any) -> tuple[Any, Any]:
    if isinstance(extent, range):
        if extent.step != 1:
            raise InvalidArgument(f"over={extent} has a step\n  scale the index in the body")
        return extent.start, extent.stop
    if isinstance(extent, Iterable):
        begin, end = extent
        return begin, end
    return 0, extent


@_cached
def ranges_part(extents: tuple[Any, ...]) -> bytes:
    ranges = [v1.Range(begin=a, end=b) for a, b in map(to_extents, map(_bounds, extents))]
    return v1.Task(for_each=v1.ForEach(over=ranges)).SerializeToString()


def over_part(over: Over, use: Callable[[Data], None]) -> bytes:
    """The part for anything but a view. `use` is called with the scalars that it reads."""
    if type(over) is int:
        return ranges_part((over,))
    if isinstance(over, Shaped):
        return ranges_part(over._layout.shape)
    bounds = tuple(map(_bounds, over if isinstance(over, tuple | list) else [over]))
    if not any(is_late(*ends) for ends in bounds):
        return ranges_part(bounds)
    task = v1.Task()
    for begin, end in (map(to_expression, ends) for ends in bounds):
        task.for_each.over.add(begin_expression=begin._message, end_expression=end._message)
        for scalar in begin._scalars + end._scalars:
            use(scalar)
    return task.SerializeToString()


@_cached
def constant_part(name: str, value: int) -> bytes:
    if not -(2**63) <= value < 2**63:
        raise InvalidArgument(f"{name}={value} doesn't fit i64\n  pass it as a NumPy scalar")
    task = v1.Task()
    task.for_each.constants.add(name=name, value=value)
    return task.SerializeToString()


# A number that isn't i64 is passed as its bits in an i64, so a new value needs no new kernel.
_FROM_BITS = {
    "bool": "bool", "i8": "(signed char)", "i16": "short", "i32": "int",
    "u8": "(unsigned char)", "u16": "(unsigned short)", "u32": "unsigned",
    "u64": "(unsigned long long)", "f32": "__int_as_float", "f64": "__longlong_as_double",
}  # fmt: skip


def number_in_body(name: str, value: object) -> tuple[bytes, str]:
    """Passes a number to a body. Returns the task's part, and the body's first statement."""
    if not isinstance(value, int | float | complex | np.generic):
        raise TypeError(
            f"{name} is a {type(value).__name__}\n"
            "  pass data such as gpu.array(values), a parameter or a number"
        )
    array = np.asarray(value)
    dtype = to_dtype(array.dtype).name
    if dtype == "i64":
        return constant_part(name, int(array)), ""
    if dtype not in _FROM_BITS:
        raise InvalidArgument(f"{name} is {dtype}\n  pass it as a parameter, from graph.param")
    bits = int(array.view(f"i{array.itemsize}"))
    statement = f"const auto {name} = {_FROM_BITS[dtype]}(bits_of_{name}); "
    return constant_part(f"bits_of_{name}", bits), statement


@_cached
def launch_part(
    name: str, grid: Extents, block: Extents, shared: int, cooperative: bool, cluster: Extents
) -> bytes:
    kernel = v1.Kernel(
        name=name,
        grid=to_extents(grid),
        block=to_extents(block),
        shared_bytes=shared,
        cooperative=cooperative,
        cluster=to_extents(cluster),
    )
    return v1.Task(kernel=kernel).SerializeToString()


@_cached
def value_part(kind: str, dtype: np.dtype[Any], raw: bytes) -> bytes:
    task = v1.Task()
    value = getattr(task, kind).arguments.add().value
    value.dtype = to_dtype(dtype).code
    value.value.raw = raw
    return task.SerializeToString()
