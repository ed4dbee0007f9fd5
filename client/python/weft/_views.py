"""Turns NumPy's spellings of a slice, a reshape and a transpose into the API's."""

import math
import operator
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias

from weft import v1
from weft._expressions import Integer, Scalars, is_late, to_expression

Index: TypeAlias = "Integer | slice | EllipsisType"
# This stands for an extent that is known only when the job runs.
LATE = -1


class Step(NamedTuple):
    """One view, with the shape that it gives."""

    view: v1.View
    shape: tuple[int, ...]
    scalars: Scalars = ()
    ranges: tuple[tuple[int, int], ...] | None = None  # Set if it is a box that is known now.


class _Slicer:
    def __init__(self, label: str, shape: tuple[int, ...]) -> None:
        self._label, self._whole = label, shape
        self.view = v1.View(slice=v1.View.Indices())
        self.shape: list[int] = []
        self.scalars: Scalars = ()
        self.ranges: list[tuple[int, int]] = []

    def _set(self, field: v1.Expression, value: Integer) -> tuple[bytes, int]:
        expression = to_expression(value)
        field.CopyFrom(expression._message)
        self.scalars += expression._scalars
        return expression._split()

    def add_position(self, at: Any, extent: int) -> None:
        if isinstance(at, bool | list) or at is None:
            raise IndexError(f"{at!r} is no index\n  use integers, slices and reshape")
        if not is_late(at) and extent != LATE:
            at = operator.index(at)
            if not -extent <= at < extent:
                raise IndexError(f"{self._label} has the shape {self._whole}, and no index {at}")
            at %= extent
            self.ranges.append((at, at + 1))
        self._set(self.view.slice.indices.add().at, at)

    def add_range(self, given: slice, extent: int) -> None:
        step = 1 if given.step is None else operator.index(given.step)
        begin, end = given.start, given.stop
        if extent != LATE:
            first, last = (None if is_late(n) else n for n in (begin, end))
            known = slice(first, last, step).indices(extent)
            begin, end = (n if is_late(n) else m for n, m in zip((begin, end), known, strict=False))
        elif step == 0:
            raise ValueError("slice step cannot be zero")
        if step < 0:
            begin, end = (None if n is None else n + 1 for n in (end, begin))
        index = self.view.slice.indices.add(step=step)
        low, low_number = self._set(index.begin, 0 if begin is None else begin)
        high, high_number = (None, 0) if end is None else self._set(index.end, end)
        length = len(range(low_number, high_number, abs(step))) if low == high else LATE
        self.shape.append(length)
        if low == high == b"" and step == 1:
            self.ranges.append((low_number, low_number + length))


def sliced(label: str, shape: tuple[int, ...], key: "Index | tuple[Index, ...]") -> Step:
    indices = list(key) if isinstance(key, tuple) else [key]
    dots = [at for at, index in enumerate(indices) if index is ...]
    rest = dots[0] if dots else len(indices)
    indices[rest : rest + 1] = [slice(None)] * (len(shape) - len(indices) + bool(dots))
    if len(indices) != len(shape):
        raise IndexError(f"{label} has {len(shape)} dimensions, not {len(indices)}")
    slicer = _Slicer(label, shape)
    for index, extent in zip(indices, shape, strict=True):
        if isinstance(index, slice):
            slicer.add_range(index, extent)
        else:
            slicer.add_position(index, extent)
    ranges = tuple(slicer.ranges) if len(slicer.ranges) == len(shape) else None
    return Step(slicer.view, tuple(slicer.shape), slicer.scalars, ranges)


def reshaped(label: str, shape: tuple[int, ...], wanted: Sequence[int]) -> Step:
    count, others = math.prod(shape), math.prod(n for n in wanted if n != -1)
    result = tuple(count // others if n == -1 and others else n for n in wanted)
    if math.prod(result) != count or min(result, default=0) < 0 or wanted.count(-1) > 1:
        raise ValueError(f"{label} has the shape {shape}, which can't become {tuple(wanted)}")
    return Step(v1.View(reshape=v1.Numbers(values=result)), result)


def transposed(label: str, shape: tuple[int, ...], axes: Sequence[int]) -> Step:
    order = [axis + len(shape) if axis < 0 else axis for axis in axes]
    if order and sorted(order) != list(range(len(shape))):
        raise ValueError(
            f"{tuple(axes)} doesn't name each of the {len(shape)} axes of {label} once"
        )
    result = tuple(shape[axis] for axis in order) if order else shape[::-1]
    return Step(v1.View(transpose=v1.Numbers(values=order)), result)
