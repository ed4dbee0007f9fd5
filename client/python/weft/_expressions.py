"""Integers that are known only when a job runs."""

import functools
import operator
from typing import Any, SupportsIndex, TypeAlias

import numpy as np

from weft import v1
from weft._errors import InvalidArgument

# The data that an expression reads. Its class is in _data.py, which imports this module.
Scalars: TypeAlias = tuple[Any, ...]
Integer: TypeAlias = "SupportsIndex | Arithmetic"

_SIGNS = {
    v1.Expression.ADD: "+", v1.Expression.SUBTRACT: "-", v1.Expression.MULTIPLY: "*",
    v1.Expression.DIVIDE: "/", v1.Expression.REMAINDER: "%",
    v1.Expression.FLOOR_DIVIDE: "//", v1.Expression.MODULO: "%",
}  # fmt: skip
_FUNCTIONS = {v1.Expression.CEIL_DIVIDE: "cdiv", v1.Expression.MIN: "min", v1.Expression.MAX: "max"}
# Protobuf limits how deeply messages nest.
_MAX_DEPTH = 32


class Arithmetic:
    """Gives parameters, loops' indices and integer scalars the operators + - * // and %."""

    __slots__ = ()

    def _expression(self) -> "Expression | None":
        """Itself as an expression, or None if it is no integer."""
        raise NotImplementedError

    def __add__(self, other: Integer) -> "Expression":
        return _operator(v1.Expression.ADD, self, other)

    def __radd__(self, other: Integer) -> "Expression":
        return _operator(v1.Expression.ADD, self, other)

    def __sub__(self, other: Integer) -> "Expression":
        return _operator(v1.Expression.SUBTRACT, self, other)

    def __rsub__(self, other: Integer) -> "Expression":
        return _operator(v1.Expression.SUBTRACT, other, self)

    def __mul__(self, other: Integer) -> "Expression":
        return _operator(v1.Expression.MULTIPLY, self, other)

    def __rmul__(self, other: Integer) -> "Expression":
        return _operator(v1.Expression.MULTIPLY, other, self)

    def __floordiv__(self, other: Integer) -> "Expression":
        return _operator(v1.Expression.FLOOR_DIVIDE, self, other)

    def __rfloordiv__(self, other: Integer) -> "Expression":
        return _operator(v1.Expression.FLOOR_DIVIDE, other, self)

    def __mod__(self, other: Integer) -> "Expression":
        return _operator(v1.Expression.MODULO, self, other)

    def __rmod__(self, other: Integer) -> "Expression":
        return _operator(v1.Expression.MODULO, other, self)

    def __neg__(self) -> "Expression":
        return 0 - self


class Expression(Arithmetic):
    """An i64 that the daemon works out as the job runs, such as `n - t` or `cdiv(count, 256)`.

    It can be an argument, an extent of a grid, an end of a slice or a range, or a loop's count.
    """

    __slots__ = ("_depth", "_message", "_scalars")

    def __init__(self, message: v1.Expression, scalars: Scalars = (), depth: int = 0) -> None:
        self._message, self._scalars, self._depth = message, scalars, depth

    def _expression(self) -> "Expression":
        return self

    def _split(self) -> tuple[bytes, int]:
        """Splits "t + 4" into the bytes of its variable part, and its number."""
        message, number = self._message, 0
        while message.operation.right.HasField("number"):
            operation = message.operation
            sign = {v1.Expression.ADD: 1, v1.Expression.SUBTRACT: -1}.get(operation.operator)
            if sign is None:
                break
            message, number = operation.left, number + sign * operation.right.number
        if message.HasField("number"):
            return b"", number + message.number
        return message.SerializeToString(), number

    def __bool__(self) -> bool:
        raise TypeError(
            f"{expression_text(self._message)} has no value until the job runs\n"
            "  use weft.minimum, weft.maximum or graph.if_"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._message.SerializeToString(), self._scalars, self._depth)

    def __repr__(self) -> str:
        return f"<weft.Expression {expression_text(self._message)}>"


def _unpickle(message: bytes, scalars: Scalars, depth: int) -> Expression:
    return Expression(v1.Expression.FromString(message), scalars, depth)


class Param(Arithmetic):
    """A scalar that tasks take by value: a parameter, a size, or a loop's index."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name

    def _expression(self) -> Expression:
        return Expression(v1.Expression(parameter=self.name))

    def __repr__(self) -> str:
        return f"<weft.Param {self.name}>"


def to_expression(value: Integer) -> Expression:
    if not isinstance(value, Arithmetic):
        number = operator.index(value)
        if not -(2**63) <= number < 2**63:
            raise InvalidArgument(f"{number} doesn't fit i64")
        return Expression(v1.Expression(number=number))
    if (expression := value._expression()) is None:
        raise TypeError(f"{value!r} isn't one integer\n  only such data can stand in an expression")
    return expression


def _apply(op: "v1.Expression.Operator.ValueType", left: Integer, right: Integer) -> Expression:
    a, b = to_expression(left), to_expression(right)
    depth = max(a._depth, b._depth) + 1
    if depth > _MAX_DEPTH:
        raise InvalidArgument(f"an expression nests over {_MAX_DEPTH} operations\n  simplify it")
    operation = v1.Expression.Operation(operator=op, left=a._message, right=b._message)
    return Expression(v1.Expression(operation=operation), a._scalars + b._scalars, depth)


def _is_integer(value: object) -> bool:
    if isinstance(value, Arithmetic):
        return value._expression() is not None
    return isinstance(value, int | np.integer)


def _operator(op: "v1.Expression.Operator.ValueType", left: Integer, right: Integer) -> Expression:
    # NumPy can then take its turn, as in `array - values`.
    if not (_is_integer(left) and _is_integer(right)):
        return NotImplemented  # type: ignore[no-any-return]
    return _apply(op, left, right)


def is_late(*values: object) -> bool:
    return any(isinstance(value, Arithmetic) for value in values)


def cdiv(a: Integer, b: Integer) -> Any:
    """a / b, rounded up. It is an int if both are, and else an `Expression`."""
    if isinstance(a, Arithmetic) or isinstance(b, Arithmetic):
        return _apply(v1.Expression.CEIL_DIVIDE, a, b)
    return -(-operator.index(a) // operator.index(b))


def minimum(*values: Any) -> Any:
    """The least of some integers, of which any may be known only when the job runs."""
    least = functools.partial(_apply, v1.Expression.MIN)
    return functools.reduce(least, values) if is_late(*values) else min(values)


def maximum(*values: Any) -> Any:
    """As `minimum`, for the greatest."""
    most = functools.partial(_apply, v1.Expression.MAX)
    return functools.reduce(most, values) if is_late(*values) else max(values)


def expression_text(message: v1.Expression, nested: bool = False) -> str:
    if message.HasField("data"):
        return ref_text(message.data)
    if not message.HasField("operation"):
        return message.parameter or (str(message.number) if message.HasField("number") else "")
    operation = message.operation
    function = _FUNCTIONS.get(operation.operator)
    left, right = (
        expression_text(side, not function) for side in (operation.left, operation.right)
    )
    if function:
        return f"{function}({left}, {right})"
    text = f"{left} {_SIGNS[operation.operator]} {right}"
    return f"({text})" if nested else text


def _index_text(index: v1.View.Index) -> str:
    if index.HasField("at"):
        return expression_text(index.at)
    text = f"{expression_text(index.begin)}:{expression_text(index.end)}"
    return f"{text}:{index.step}" if index.step not in (0, 1) else text


def ref_text(ref: v1.DataRef) -> str:
    text = f"{ref.name}.tile({', '.join(map(str, ref.tile))})" if ref.tile else ref.name
    for view in ref.views:
        kind = view.WhichOneof("kind") or ""
        if kind == "slice":
            text += f"[{', '.join(map(_index_text, view.slice.indices))}]"
        else:
            numbers = ", ".join(map(str, getattr(view, kind).values))
            text += f".{kind}({numbers})" if numbers or kind == "reshape" else ".T"
    return text
