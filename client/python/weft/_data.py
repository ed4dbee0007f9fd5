"""What tasks name: data, its tiles and slices, operands and parameters."""

import math
import operator
from collections.abc import Mapping
from types import EllipsisType
from typing import Any, SupportsIndex, TypeAlias

import numpy as np

from weft import v1
from weft._values import DType, Layout

Index: TypeAlias = SupportsIndex | slice | EllipsisType
Access: TypeAlias = "tuple[v1.Operand.Access.ValueType, str, bool]"  # Mode, op, reset.

_INFERRED: Access = (v1.Operand.ACCESS_UNSPECIFIED, "", False)
_READ: Access = (v1.Operand.READ, "", False)
_WRITE: Access = (v1.Operand.WRITE, "", False)
_UPDATE: Access = (v1.Operand.UPDATE, "", False)


class Operand:
    """Data with the way that a task accesses it, from `read`, `write`, `update` or `reduce`."""

    __slots__ = ("_access", "data")

    def __init__(self, data: "Data", access: Access) -> None:
        self.data = data
        self._access = access

    def _write(self, message: v1.Operand) -> None:
        self.data._write(message.data)
        message.access, op, reset = self._access
        if op:
            message.op, message.reset = op, reset

    def __repr__(self) -> str:
        access, op, _ = self._access
        word = v1.Operand.Access.Name(access).lower()
        return f"{self.data._label()}.{word}({repr(op) if op else ''})"


class Data:
    """Anything that a task can access. By itself it is a token, which has no value.

    Attributes:
      name: what graphs, outputs, emits and errors call it.
    """

    # Only a tile sets these: the array that it belongs to, and its position there.
    _array: "Shaped | None" = None
    _index: tuple[int, ...] = ()

    def __init__(self, name: str) -> None:
        self.name = name
        self._parts: dict[object, bytes] = {}  # Cached operands; see _parts.py.

    def _inferred(self) -> Operand:
        return Operand(self, _INFERRED)

    def read(self) -> Operand:
        """An operand that the task reads and doesn't change."""
        return Operand(self, _READ)

    def write(self) -> Operand:
        """An operand that the task overwrites entirely, so its old value is never fetched."""
        return Operand(self, _WRITE)

    def update(self) -> Operand:
        """An operand that the task reads and changes. Use this to write only a part."""
        return Operand(self, _UPDATE)

    def _write(self, message: v1.DataRef) -> None:
        message.name = self.name
        if self._index:
            message.tile.extend(self._index)

    def _label(self) -> str:
        return f"{self.name}.tile({str(list(self._index))[1:-1]})" if self._index else self.name

    def __repr__(self) -> str:
        return f"<weft token {self.name}>"


class Shaped(Data):
    """An array or a scalar: a graph's own, one that the daemon keeps, or a tile of either.

    Indexing it as in NumPy, without steps, gives a Slice for `copy`, `fill` or `over`.
    """

    def __init__(self, name: str, layout: Layout) -> None:
        super().__init__(name)
        self._layout = layout
        # Caching Tile objects would make a reference cycle, which delays freeing a dropped array.
        self._tiles: dict[object, _TileInfo] = {}

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layout.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its values in NumPy."""
        return self._layout.dtype.numpy

    @property
    def element(self) -> DType:
        """Weft's type, which says more than `dtype` for bf16 and structs."""
        return self._layout.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self._layout.nbytes

    @property
    def tiles(self) -> tuple[int, ...]:
        """The number of tiles along each dimension, or () if the data isn't tiled."""
        return tuple(-(-n // tile) for n, tile in zip(self.shape, self._layout.tile, strict=False))

    def tile(self, *index: SupportsIndex) -> "Tile":
        """One tile, which is dense data of its own. Tiles at the edges may be smaller."""
        info = self._tiles.get(index)
        if info is None:
            info = self._tiles[index] = self._find_tile(index)
        return Tile(self, info)

    def _find_tile(self, index: tuple[SupportsIndex, ...]) -> "_TileInfo":
        layout = self._layout
        if not layout.tile:
            raise IndexError(f"{self._label()} is not tiled\n  make it with tile=EXTENTS")
        at, shape = [], []
        for i, extent, tile in zip(map(operator.index, index), layout.shape, layout.tile):  # noqa: B905
            count = -(-extent // tile)
            if -count <= i < count:
                at.append(i % count)
                shape.append(min(tile, extent - tile * at[-1]))
        if not len(index) == len(at) == len(layout.shape):
            raise IndexError(f"{self._label()} has {self.tiles} tiles, and none at {index}")
        return tuple(at), Layout(layout.dtype, tuple(shape)), {}

    def reduce(self, op: str = "sum", *, reset: bool = False) -> Operand:
        """The task combines values into it, starting from its value, or else from the identity.

        Args:
          op: sum, product, min, max, and, or, xor, or a name given to `Graph.operator`.
          reset: drop the old value first.
        """
        return Operand(self, (v1.Operand.REDUCE, op, reset))

    def __getitem__(self, key: Index | tuple[Index, ...]) -> "Slice":
        indices = list(key) if isinstance(key, tuple) else [key]
        rest = indices.index(...) if ... in indices else len(indices)
        indices[rest : rest + 1] = [slice(None)] * (self.ndim - len(indices) + (... in indices))
        if len(indices) != self.ndim:
            raise IndexError(f"{self._label()} has {self.ndim} dimensions, not {len(indices)}")
        return Slice(self, tuple(map(self._range, indices, self.shape)))

    def _range(self, index: Any, extent: int) -> tuple[int, int]:
        if isinstance(index, slice):
            begin, end, step = index.indices(extent)
            if step != 1:
                raise IndexError("a slice has no step\n  gather the elements in a for_each")
            return begin, max(begin, end)
        at = operator.index(index)
        if not -extent <= at < extent:
            raise IndexError(f"{self._label()} has the shape {self.shape}, and no index {at}")
        return at % extent, at % extent + 1

    __iter__ = None  # Python would otherwise iterate by __getitem__.

    def __repr__(self) -> str:
        return f"<weft.{type(self).__name__} {self._label()}: {self._layout}>"


class Variable(Shaped):
    """Data that a graph declares, from `Graph.data`. Each job has its own, unless it is bound."""


_TileInfo: TypeAlias = tuple[tuple[int, ...], Layout, dict[object, bytes]]


class Tile(Shaped):
    """One tile of an array, from `tile`."""

    _tiles: dict[object, _TileInfo] = {}

    def __init__(self, array: Shaped, info: _TileInfo) -> None:
        self.name = array.name
        self._array = array
        self._index, self._layout, self._parts = info


class Bundle(Data):
    """Arrays that tasks access as one, from `Graph.bundle`. `bundle["member"]` gives one."""

    def __init__(self, name: str, members: Mapping[str, Shaped]) -> None:
        super().__init__(name)
        self.members = members

    def __getitem__(self, member: str) -> Shaped:
        return self.members[member]

    def __repr__(self) -> str:
        return f"<weft.Bundle {self.name}: {', '.join(self.members)}>"


class Slice:
    """A box of an array or a tile. `ranges` has its (begin, end) in each dimension."""

    __slots__ = ("data", "ranges")

    def __init__(self, data: Shaped, ranges: tuple[tuple[int, int], ...]) -> None:
        self.data, self.ranges = data, ranges

    def __repr__(self) -> str:
        return f"{self.data._label()}[{', '.join(f'{b}:{e}' for b, e in self.ranges)}]"


class Param:
    """A scalar that tasks take by value: a parameter, a size, or a loop's index."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"<weft.Param {self.name}>"
