"""What tasks name: data, its tiles and views, and operands."""

import math
import operator
from collections.abc import Mapping
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from weft import v1
from weft._errors import InvalidArgument
from weft._expressions import Arithmetic, Expression, Integer, ref_text, to_expression
from weft._values import DType, Extents, Layout, to_extents
from weft._views import LATE, Index, Step, reshaped, sliced, transposed

Access: TypeAlias = "tuple[v1.Operand.Access.ValueType, str, bool]"  # Mode, op, reset.

_INFERRED: Access = (v1.Operand.ACCESS_UNSPECIFIED, "", False)
_READ: Access = (v1.Operand.READ, "", False)
_WRITE: Access = (v1.Operand.WRITE, "", False)
_UPDATE: Access = (v1.Operand.UPDATE, "", False)


class Operand:
    """Data with the way that a task accesses it, from `read`, `write`, `update` or `reduce`."""

    __slots__ = ("_access", "_offset", "data")

    def __init__(self, data: "Data", access: Access, offset: Expression | None = None) -> None:
        self.data = data
        self._access = access
        self._offset = offset

    def offset(self, elements: Integer) -> "Operand":
        """For a kernel: a pointer so many elements into the data, which may reach all of it."""
        return Operand(self.data, self._access, to_expression(elements))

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

    # A tile or a view sets these: the array that it belongs to, and the tile's position there.
    _array: "Shaped | None" = None
    _index: tuple[int, ...] = ()
    _scalars: tuple["Data", ...] = ()  # The data that a view's expressions read.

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


class Shaped(Data, Arithmetic):
    """An array or a scalar: a graph's own, one that the daemon keeps, or a tile or view of either.

    Indexing, `reshape`, `transpose` and `T` give views, as in NumPy. One integer can stand in an
    `Expression`.
    """

    def __init__(self, name: str, layout: Layout) -> None:
        super().__init__(name)
        self._layout = layout
        # Caching Tile objects would make a reference cycle, which delays freeing a dropped array.
        self._tiles: dict[object, _TileInfo] = {}

    @property
    def shape(self) -> tuple[int, ...]:
        if LATE in self._layout.shape:
            raise InvalidArgument(f"the shape of {self._label()} is known only when the job runs")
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
        return len(self._layout.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.element.stored.itemsize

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

    def offset(self, elements: Integer) -> Operand:
        """For a kernel: a pointer so many elements into the data, which may reach all of it."""
        return self._inferred().offset(elements)

    def __getitem__(self, key: "Index | tuple[Index, ...]") -> "Slice":
        return Slice(self, sliced(self._label(), self._layout.shape, key))

    def reshape(self, *shape: Extents) -> "Slice":
        """The same elements in another shape. One extent may be -1."""
        wanted = [extent for part in shape for extent in to_extents(part)]
        return Slice(self, reshaped(self._label(), self.shape, wanted))

    def transpose(self, *axes: Extents) -> "Slice":
        """The same elements with the dimensions in this order; by default reversed."""
        order = [axis for part in axes for axis in to_extents(part)]
        return Slice(self, transposed(self._label(), self._layout.shape, order))

    @property
    def T(self) -> "Slice":  # noqa: N802
        return self.transpose()

    def _expression(self) -> Expression | None:
        if self.dtype.kind not in "iu" or any(extent != 1 for extent in self._layout.shape):
            return None
        message = v1.Expression()
        self._write(message.data)
        return Expression(message, (self,))

    @property
    def __array_priority__(self) -> float:
        # Otherwise `np.int64(2) * count` would download the value that `count` has now.
        return -1e9 if self._expression() is None else 1e9

    def _download_part(self, part: "Shaped") -> NDArray[Any]:
        raise TypeError(
            f"{part._label()} has a value only in a job\n  make it an output, or emit it"
        )

    def numpy(self) -> NDArray[Any]:
        """Downloads the values, if they are those of an array that the daemon keeps."""
        return (self._array or self)._download_part(self)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("reading an array copies it\n  use `lend` to share its memory")
        return np.asarray(self.numpy(), dtype)

    def item(self) -> Any:
        """The value of a scalar, as a Python number."""
        return self.numpy().item()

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


class Slice(Shaped):
    """A view of an array or a tile, which any task can use in its place.

    Attributes:
      data: what it is a view of.
    """

    def __init__(self, data: Shaped, step: Step) -> None:
        super().__init__(data.name, Layout(data.element, step.shape))
        self.data = data
        self._array = data._array or data
        self._scalars = data._scalars + step.scalars
        self._ranges = None if isinstance(data, Slice) else step.ranges
        ref = v1.DataRef()
        data._write(ref)
        ref.views.append(step.view)
        self._ref = ref.SerializeToString()

    @property
    def ranges(self) -> tuple[tuple[int, int], ...]:
        """Its (begin, end) in each dimension of `data`, if it is a box that is known now."""
        if self._ranges is None:
            raise InvalidArgument(f"{self._label()} is no fixed box of {self.name}")
        return self._ranges

    def _write(self, message: v1.DataRef) -> None:
        message.MergeFromString(self._ref)

    def _label(self) -> str:
        return ref_text(v1.DataRef.FromString(self._ref))
