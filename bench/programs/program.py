"""A program's arrays and launches, as its host code would give them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Extents: TypeAlias = int | tuple[int, ...]


@dataclass(eq=False)
class Buffer:
    values: NDArray[Any]  # What it has before the first job.


class Launch(NamedTuple):
    kernel: str
    grid: Extents
    block: Extents
    arguments: tuple[Buffer | int | float, ...]  # A number is an int or a float in C++.


class Copy(NamedTuple):
    to: Buffer
    source: Buffer


class Zero(NamedTuple):
    target: Buffer


class DoWhile(NamedTuple):
    flag: Buffer  # One int.
    body: list["Step"]


Step: TypeAlias = Launch | Copy | Zero | DoWhile


@dataclass
class Program:
    """One job. Every run of it gives the same result."""

    steps: list[Step] = field(default_factory=list)
    buffers: list[Buffer] = field(default_factory=list)
    dice: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def array(self, values: ArrayLike) -> Buffer:
        array = np.asarray(values)
        self.buffers.append(Buffer(array.astype("f4" if array.dtype.kind == "f" else "i4")))
        return self.buffers[-1]

    def random(self, *shape: int) -> Buffer:
        return self.array(self.dice.random(shape, "f4"))

    def zeros(self, *shape: int, dtype: str = "f4") -> Buffer:
        return self.array(np.zeros(shape, dtype))

    def fresh(self, start: Buffer) -> Buffer:
        """An array that each job starts as a copy of another."""
        copy = self.array(np.zeros_like(start.values))
        self.copy(copy, start)
        return copy

    def launch(self, kernel: str, grid: Extents, block: Extents, *given: Buffer | float) -> None:
        self.steps.append(Launch(kernel, grid, block, given))

    def copy(self, to: Buffer, source: Buffer) -> None:
        self.steps.append(Copy(to, source))

    def zero(self, target: Buffer) -> None:
        self.steps.append(Zero(target))

    @contextmanager
    def do_while(self, flag: Buffer) -> Iterator[None]:
        outer, self.steps = self.steps, []
        yield
        body, self.steps = self.steps, outer
        self.steps.append(DoWhile(flag, body))


class Entry(NamedTuple):
    write: Callable[[Program, int], Buffer]  # It returns the job's result.
    sizes: tuple[int, int, int]
    is_held_out: bool = False  # It was written after the passes, which weren't tuned to it.


class Group(NamedTuple):
    name: str
    source: Path
    target: float
    entries: list[Entry]


def blocks(count: int, threads: int) -> int:
    return -(-count // threads)
