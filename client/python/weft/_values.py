"""Element types and layouts, and the conversions between NumPy's values and Weft's."""

import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from weft import v1
from weft._errors import InvalidArgument
from weft._foreign import to_host

Extents: TypeAlias = SupportsIndex | Iterable[SupportsIndex]
Number: TypeAlias = bool | int | float | complex | np.generic


@dataclass(frozen=True)
class DType:
    """An element type.

    Attributes:
      name: as job files spell it, or a struct's C++ name.
      stored: its bytes as NumPy sees them, which for bf16 is uint16.
    """

    name: str
    code: "v1.DType.ValueType"
    stored: np.dtype[Any]

    @property
    def numpy(self) -> np.dtype[Any]:
        """The type of the arrays that come back, which for bf16 is float32."""
        return np.dtype("f4") if self.code == v1.BF16 else self.stored


TypeLike: TypeAlias = DType | DTypeLike

_BY_NAME = {
    name: DType(name, v1.DType.Value(name.upper()), np.dtype(stored))
    for name, stored in {
        "bool": "?", "i8": "i1", "i16": "i2", "i32": "i4", "i64": "i8",
        "u8": "u1", "u16": "u2", "u32": "u4", "u64": "u8",
        "f16": "f2", "bf16": "u2", "f32": "f4", "f64": "f8", "c64": "c8", "c128": "c16",
    }.items()
}  # fmt: skip
_BY_CODE = {dtype.code: dtype for dtype in _BY_NAME.values()}
_BY_NUMPY_NAME = {
    "bfloat16" if dtype.code == v1.BF16 else dtype.stored.name: dtype for dtype in _BY_NAME.values()
}
_BY_NUMPY = {dtype.stored: dtype for dtype in _BY_NAME.values() if dtype.code != v1.BF16}


def struct(name: str, fields: DTypeLike) -> DType:
    """The type of a struct that a module declares.

    Args:
      name: its C++ name.
      fields: a NumPy record type. A list of fields is given C's alignment.
    """
    stored = np.dtype(fields, align=True).newbyteorder("<")
    if stored.kind != "V" or stored.hasobject:
        raise InvalidArgument(f"a struct needs a record type of plain fields, not {stored}")
    return DType(name, v1.STRUCT, stored)


def to_dtype(like: TypeLike) -> DType:
    """The type for one of Weft's type names, or for anything that NumPy accepts as a dtype."""
    if isinstance(like, DType):
        return like
    if isinstance(like, str):
        word = like.lower()
        if word in ("i8", "u8"):
            prefix = "int" if word == "i8" else "uint"
            raise InvalidArgument(
                f'"{like}" is {prefix}8 in a job file, but {prefix}64 in NumPy\n'
                f'  write "{prefix}8" or "{prefix}64"'
            )
        if found := _BY_NAME.get(word) or _BY_NUMPY_NAME.get(word):
            return found
    try:
        dtype = np.dtype(like)
    except TypeError:
        raise InvalidArgument(f"{like!r} is no type\n  use one of {' '.join(_BY_NAME)}") from None
    if found := _BY_NUMPY.get(dtype) or _BY_NUMPY_NAME.get(dtype.name):
        return found
    advice = "name its C++ type, with dtype=weft.struct(NAME, FIELDS)"
    if not dtype.names:
        advice = f"convert it to one of {' '.join(_BY_NUMPY_NAME)}"
    raise InvalidArgument(f"Weft has no type for {dtype}\n  {advice}")


def to_extents(extents: Extents) -> tuple[int, ...]:
    if isinstance(extents, Iterable):
        return tuple(map(operator.index, extents))
    return (operator.index(extents),)


class Layout(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]
    tile: tuple[int, ...] = ()

    @staticmethod
    def of(dtype: TypeLike, shape: Extents, tile: Extents = ()) -> "Layout":
        layout = Layout(to_dtype(dtype), to_extents(shape), to_extents(tile))
        if min(layout.shape, default=0) < 0:
            raise InvalidArgument(f"the shape {layout.shape} has a negative extent")
        if layout.tile and (len(layout.tile) != len(layout.shape) or min(layout.tile) < 1):
            raise InvalidArgument(
                f"the tile {layout.tile} doesn't suit the shape {layout.shape}\n"
                "  give an extent of at least 1 for each dimension"
            )
        return layout

    @staticmethod
    def from_message(message: v1.Layout, structs: Iterable[DType] = ()) -> "Layout":
        """Reads a layout. A struct that isn't among `structs` becomes raw bytes."""
        if message.dtype == v1.STRUCT:
            raw = DType(message.struct_name, v1.STRUCT, np.dtype(f"V{message.struct_bytes}"))
            key = (raw.name, raw.stored.itemsize)
            dtype = next((s for s in structs if (s.name, s.stored.itemsize) == key), raw)
        else:
            dtype = _BY_CODE[message.dtype]
        return Layout(dtype, tuple(message.shape), tuple(message.tile))

    def message(self) -> v1.Layout:
        message = v1.Layout(dtype=self.dtype.code, shape=self.shape, tile=self.tile)
        if self.dtype.code == v1.STRUCT:
            message.struct_name, message.struct_bytes = self.dtype.name, self.dtype.stored.itemsize
        return message

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.stored.itemsize

    def __str__(self) -> str:
        text = f"{self.dtype.name}{list(self.shape) if self.shape else ''}"
        return f"{text} in tiles of {list(self.tile)}" if self.tile else text


def _to_bf16(array: NDArray[Any]) -> NDArray[Any]:
    # Converting through float32 would round twice. bfloat16 has 8 significant bits, and its
    # smallest step is 2^-133.
    wide = array.astype("f8")
    unit = np.maximum(np.frexp(wide)[1] - 8, -133)
    return np.asarray(np.ldexp(np.rint(np.ldexp(wide, -unit)), unit), "f4")


def _convert(array: NDArray[Any], dtype: DType) -> NDArray[Any]:
    if array.dtype.name == "bfloat16":
        array = array.astype("f4")
    if array.dtype.kind not in "biufc":
        raise InvalidArgument(f"values of type {array.dtype} can't become {dtype.name}")
    real = array.real if dtype.stored.kind != "c" else array
    with np.errstate(all="ignore"):
        converted = _to_bf16(real) if dtype.code == v1.BF16 else real.astype(dtype.stored)
        if converted.dtype.kind in "fc":
            lost = np.isfinite(real) & ~np.isfinite(converted)
        else:
            lost = (converted.astype(real.dtype) != real) | ((converted < 0) != (real < 0))
        if array.dtype.kind == "c" != dtype.stored.kind:
            lost |= array.imag != 0
    if lost.any():
        raise InvalidArgument(
            f"{array[lost][0]} doesn't fit {dtype.name}\n  use a wider type, or convert it yourself"
        )
    if dtype.code == v1.BF16:
        return np.asarray(converted.view("u4") >> 16, "u2")
    return converted


def encode(value: ArrayLike, like: TypeLike | None = None) -> tuple[DType, NDArray[Any]]:
    """Converts a value to an array of the type's stored elements, of any strides and byte order."""
    if isinstance(value, np.ma.MaskedArray):
        raise InvalidArgument("Weft has no masked arrays\n  pass array.filled(VALUE)")
    if not isinstance(value, np.ndarray):
        value, own_type = to_host(value)
        like = own_type if like is None else like
    dtype = None if like is None else to_dtype(like)
    if dtype and dtype.code == v1.STRUCT:
        array = value if isinstance(value, np.ndarray) else np.array(value, dtype.stored)
        if array.dtype.names and array.dtype.names == dtype.stored.names:
            return dtype, array.astype(dtype.stored, copy=False)
        unnamed = not (array.dtype.names and dtype.stored.names)
        if unnamed and array.dtype.kind == "V" and array.itemsize == dtype.stored.itemsize:
            return dtype, array.astype(array.dtype.newbyteorder("<"), copy=False).view(dtype.stored)
        raise InvalidArgument(f"values of type {array.dtype} aren't {dtype.name}, {dtype.stored}")
    array = np.asarray(value)
    if dtype and dtype.stored.kind in "iu" and dtype.code != v1.BF16 and isinstance(value, list):
        # NumPy makes floats of a list that mixes small integers with those over 2^63.
        exact = np.array(value, object) if array.dtype.kind == "f" else None
        if exact is not None and all(isinstance(n, int) and n >= 0 for n in exact.flat):
            array = exact.astype("u8")
    dtype = dtype or to_dtype(array.dtype)
    if dtype.code != v1.BF16 and array.dtype.newbyteorder("=") == dtype.stored:
        return dtype, array
    return dtype, _convert(array, dtype)


def encode_as(value: ArrayLike, layout: Layout, what: str) -> NDArray[Any]:
    array = encode(value, layout.dtype)[1]
    if array.shape != layout.shape:
        raise InvalidArgument(f"{what} is {layout}, but the value has the shape {array.shape}")
    return array


def to_bytes(array: NDArray[Any]) -> bytes:
    """The array's bytes, row-major and little-endian."""
    return array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()


def decode(stored: NDArray[Any], dtype: DType) -> NDArray[Any]:
    if dtype.code == v1.BF16:
        return np.asarray(stored.astype("u4") << np.uint32(16)).view("f4")
    return stored


def byte_view(array: NDArray[Any]) -> memoryview:
    """The bytes of a contiguous array, without a copy."""
    return array.reshape(-1).view("u1").data


def to_scalar(value: Number | NDArray[Any]) -> v1.Scalar:
    """A number as the API's message. The daemon converts it to the type that its use needs."""
    plain: Any = value
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        if value.dtype.names:
            return v1.Scalar(raw=to_bytes(np.asarray(value)))
        plain = value.item()
    if isinstance(plain, bool):
        return v1.Scalar(boolean=plain)
    if isinstance(plain, float):
        return v1.Scalar(real=plain)
    if isinstance(plain, int):
        if not -(2**63) <= plain < 2**64:
            raise InvalidArgument(f"{plain} doesn't fit 64 bits\n  pass it as a float")
        return v1.Scalar(integer=plain) if plain < 2**63 else v1.Scalar(unsigned_integer=plain)
    if isinstance(plain, complex):
        return v1.Scalar(complex=v1.Scalar.Complex(real=plain.real, imaginary=plain.imag))
    raise TypeError(f"expected one number, not {value!r}")


def whole_value(chunk: v1.ValueChunk) -> NDArray[Any] | None:
    """The value of a chunk that holds all of it, as numbers. Otherwise it needs an Assembler."""
    layout = chunk.layout
    if chunk.offset or not chunk.last or not (dtype := _BY_CODE.get(layout.dtype)):
        return None
    return decode(np.ndarray(layout.shape[:], dtype.stored, chunk.data).copy(), dtype)


class Assembler:
    """Gathers the chunks of one value after another."""

    def __init__(self, structs: Iterable[DType] = ()) -> None:
        self._structs = structs

    def take(self, chunk: v1.ValueChunk) -> NDArray[Any] | None:
        """Adds a chunk. Returns the value after its last chunk, and None before that."""
        if chunk.offset == 0:
            self._layout = Layout.from_message(chunk.layout, self._structs)
            self._array = np.empty(self._layout.shape, self._layout.dtype.stored)
        data = chunk.data
        byte_view(self._array)[chunk.offset : chunk.offset + len(data)] = data
        return decode(self._array, self._layout.dtype) if chunk.last else None
