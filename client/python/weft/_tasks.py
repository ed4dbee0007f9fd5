"""The methods of a graph that add tasks."""

import operator
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Literal, TypeAlias, TypedDict, TypeVar

import numpy as np
from typing_extensions import Unpack

from weft import v1
from weft._data import Data, Operand, Shaped, Slice
from weft._errors import InvalidArgument
from weft._expressions import Arithmetic, Expression, Integer, Param, is_late, to_expression
from weft._parts import (
    Over,
    as_fields,
    body_part,
    constant_part,
    launch_part,
    location_part,
    number_in_body,
    over_part,
    ranges_part,
    value_part,
)
from weft._values import Extents, Number, to_dtype, to_extents, to_scalar

T = TypeVar("T")
Argument: TypeAlias = "Data | Operand | Param | Expression | Number | Sequence[Argument] | None"


class Options(TypedDict, total=False):
    """What any task may have. These add to the order that the data implies.

    Attributes:
      name: what errors and `after` call it. Several tasks may share a name.
      place: "host" or "device:N". By default its path's place, or else Weft picks a device.
      path: the tasks of one path run in order.
      after: names of earlier tasks or of paths.
    """

    name: str
    place: str
    path: str
    after: str | Iterable[str]


_OPTIONS = frozenset(Options.__annotations__)


class Tasks:
    """The methods of Graph that add tasks."""

    def __init__(self) -> None:
        self._tasks: list[bytes] = []  # The serialized tasks of the innermost open block.
        self._depth = 0
        self._changes = 0
        self._data: dict[str, Data] = {}
        self._scalars: set[str] = set()  # The names of the data that expressions read.

    def _adopt(self, data: Data) -> None:
        """Declares data that is new to the graph, or raises if the graph can't use it."""
        raise NotImplementedError

    def _use(self, data: Data) -> None:
        whole = data._array or data
        if self._data.get(whole.name) is not whole:
            if not isinstance(whole, Data):
                raise TypeError(f"expected data of Weft's, not {whole!r}")
            self._adopt(whole)
        for scalar in data._scalars:
            self._use_scalar(scalar)

    def _use_scalar(self, data: Data) -> None:
        self._use(data)
        self._scalars.add(data.name)

    def _write_expression(self, value: Integer, message: v1.Expression) -> None:
        expression = to_expression(value)
        for scalar in expression._scalars:
            self._use_scalar(scalar)
        message.CopyFrom(expression._message)

    def _write_ref(self, data: Data, message: v1.DataRef) -> None:
        if not isinstance(data, Data):
            raise TypeError(f"expected an array, a tile or a graph's data, not {data!r}")
        self._use(data)
        data._write(message)

    def _write_argument(self, argument: Argument, message: v1.Argument) -> None:
        if isinstance(argument, Operand):
            self._use(argument.data)
            argument._write(message.operand)
            if argument._offset is not None:
                self._write_expression(argument._offset, message.operand.offset)
        elif isinstance(argument, Expression):
            self._write_expression(argument, message.expression)
        elif isinstance(argument, Param):
            message.parameter = argument.name
        elif isinstance(argument, np.generic):
            message.value.dtype = to_dtype(argument.dtype).code
            message.value.value.raw = argument.tobytes()
        elif argument is None:
            message.null = True
        elif isinstance(argument, tuple | list):
            message.struct_value.SetInParent()
            for field in argument:
                self._write_argument(field, message.struct_value.fields.add())
        elif isinstance(argument, Data):
            self._write_argument(argument._inferred(), message)
        elif isinstance(argument, int | float):
            message.number.CopyFrom(to_scalar(argument))
        else:
            raise TypeError(
                f"the argument {argument!r} has no type in C++\n"
                "  give data, a parameter, an int, a float or a NumPy scalar"
            )

    def _add_arguments(self, kind: str, arguments: Iterable[Argument], parts: list[bytes]) -> None:
        for given in arguments:
            argument = given._inferred() if isinstance(given, Data) else given
            if isinstance(argument, Operand) and argument._offset is None:
                data, key = argument.data, (argument._access, kind, None)
                if self._data.get(data.name) is not (data._array or data) or data._scalars:
                    self._use(data)
                part = data._parts.get(key) or data._parts.setdefault(
                    key, self._argument_part(kind, argument)
                )
            elif isinstance(argument, np.generic):
                part = value_part(kind, argument.dtype, bytes(argument.data))
            else:
                part = self._argument_part(kind, argument)
            parts.append(part)

    def _argument_part(self, kind: str, argument: Argument) -> bytes:
        task = v1.Task()
        self._write_argument(argument, getattr(task, kind).arguments.add())
        return task.SerializeToString()

    def _add(self, parts: list[bytes], options: Mapping[str, Any] | None) -> None:
        """Appends a task. All checks come first, so a refused call leaves the graph unchanged."""
        if options:
            if unknown := options.keys() - _OPTIONS:
                raise TypeError(f"a task has no option {min(unknown)!r}")
            if isinstance(after := options.get("after"), str):
                options = {**options, "after": [after]}
            parts.append(v1.Task(**options).SerializeToString())
        self._tasks.append(b"".join(parts))
        self._changes += 1

    def _add_message(self, task: v1.Task, options: Options) -> None:
        caller = sys._getframe(2)
        location = location_part(caller.f_code.co_filename, caller.f_lineno)
        self._add([location, task.SerializeToString()], options)

    def for_each(
        self,
        body: str,
        /,
        *,
        over: "Over | None" = None,
        **names: Data | Operand | Param | Expression | Number | str | Iterable[str],
    ) -> None:
        """Runs CUDA C++ statements once for each index, in any order.

            graph.for_each("y(i) += a * x(i);", x=x, y=y, a=a, over=y)

        Args:
          body: its indices are i, j, k and l. An array is `x(i, j)`, and a scalar a plain variable;
            what it reduces has `t.combine(value)` or `bins.combine(index, value)`.
          over: data (its shape), a slice, an extent, or a list of extents, ranges and (begin, end)
            pairs. A slice gives its ranges, unless it is also an operand. In a list, scalar data
            is an extent. Without `over` the body runs once.
          names: what each name in the body stands for: data, an operand, a parameter, an
            expression or a number.
            A Python int is an i64 and a float an f64. Also the task's `Options`. The graph's own
            data and parameters needn't be listed.
        """
        parts, prologue, options = [b""], "", None
        known = self._data
        for name, given in names.items():
            value = given._inferred() if isinstance(given, Data) else given
            if type(value) is Operand:
                data, key = value.data, (value._access, name)
                if known.get(data.name) is not (data._array or data) or data._scalars:
                    self._use(data)
                if value._offset is not None:
                    raise TypeError(f"{name} has an offset, which is for kernels\n  use a slice")
                part = data._parts.get(key)
                if part is None:
                    if name in _OPTIONS:
                        raise TypeError(f"`{name}` is an option of tasks\n  rename the operand")
                    task = v1.Task()
                    operand = task.for_each.operands.add()
                    operand.name = name
                    value._write(operand)
                    part = data._parts[key] = task.SerializeToString()
                parts.append(part)
            elif name in _OPTIONS:
                options = options or {}
                options[name] = value
            elif type(value) is int:
                parts.append(constant_part(name, value))
            elif type(value) is Param:
                prologue += self._alias(name, value, names)
            elif type(value) is Expression:
                task = v1.Task()
                self._write_expression(value, task.for_each.constants.add(name=name).expression)
                parts.append(task.SerializeToString())
            else:
                part, statement = number_in_body(name, value)
                parts.append(part)
                prologue += statement
        caller = sys._getframe(1)
        parts[0] = body_part(body, prologue, caller.f_code.co_filename, caller.f_lineno)
        if type(over) is Slice:
            parts.append(self._over_view(over, names.values()))
        elif over is not None:
            parts.append(over_part(over, self._use_scalar))
        self._add(parts, options)

    def _over_view(self, over: Slice, given: Iterable[object]) -> bytes:
        operands = (each.data if isinstance(each, Operand) else each for each in given)
        has_views = any(isinstance(each, Slice) for each in operands)
        if over._ranges is not None and not has_views:
            return ranges_part(over._ranges)
        task = v1.Task()
        self._write_ref(over, task.for_each.over_data)
        return task.SerializeToString()

    @staticmethod
    def _alias(name: str, param: Param, names: Mapping[str, object]) -> str:
        """The statement that gives a parameter another name in a body, or "" if the names match."""
        if name == param.name:
            return ""
        if names.get(param.name, param) is not param:
            raise InvalidArgument(
                f'{name} is the parameter "{param.name}", which {param.name}= hides in the body\n'
                "  rename one of them"
            )
        return f"const auto {name} = {param.name}; "

    def kernel(
        self,
        function: str,
        /,
        args: Iterable[Argument] = (),
        *,
        grid: "Integer | Iterable[Integer]",
        block: Extents,
        shared: int = 0,
        symbols: Mapping[str, Shaped | Operand] | None = None,
        cooperative: bool = False,
        cluster: Extents = (),
        **options: Unpack[Options],
    ) -> None:
        """Launches a `__global__` function of one of the graph's modules.

        Args:
          function: its C++ name, such as "scale<float>".
          args: checked against its signature. Data is a pointer to its first element, None a null
            pointer, and a tuple a struct. An int, a float, a parameter, an expression or scalar
            data takes the type of the kernel's parameter. A NumPy scalar must have that type.
          grid, block: one to three extents each. The grid's may be expressions.
          shared: bytes of dynamic shared memory.
          symbols: `__constant__` or `__device__` variables to set from data first.
          cooperative: whether the launch is cooperative.
          cluster: the extents of a cluster of blocks.
        """
        caller = sys._getframe(1)
        parts = [location_part(caller.f_code.co_filename, caller.f_lineno)]
        try:
            parts.append(launch_part(function, grid, block, shared, cooperative, cluster))  # type: ignore[arg-type]
        except TypeError:  # Lists can't be a cache's keys, and expressions are no extents.
            extents: Any = tuple(grid) if isinstance(grid, Iterable) else (grid,)
            if is_late(*extents):
                task = v1.Task()
                for extent in extents:
                    self._write_expression(extent, task.kernel.grid_expressions.add())
                parts.append(task.SerializeToString())
                extents = ()
            extents, block, cluster = map(to_extents, (extents, block, cluster))
            parts.append(launch_part(function, extents, block, shared, cooperative, cluster))
        self._add_arguments("kernel", args, parts)
        if symbols:
            task = v1.Task()
            for symbol, source in symbols.items():
                data = source.data if isinstance(source, Operand) else source
                self._write_ref(data, task.kernel.symbols[symbol])
            parts.append(task.SerializeToString())
        self._add(parts, options)

    def capture(
        self, function: str, /, args: Iterable[Argument] = (), **options: Unpack[Options]
    ) -> None:
        """Records what a host function of a library module launches on the stream it is given.

        `args` are as a kernel's. It needs a GPU.
        """
        parts: list[bytes] = []
        self._add_arguments("capture", args, parts)
        task = v1.Task.FromString(b"".join(parts))
        task.capture.function = function
        self._add_message(task, options)

    def copy(self, source: Shaped, to: Shaped, **options: Unpack[Options]) -> None:
        """Copies data or a view. The two have one type and the same extents, and may overlap."""
        task = v1.Task()
        self._write_ref(source, getattr(task.copy, "from").data)
        self._write_ref(to, task.copy.to.data)
        self._add_message(task, options)

    def fill(self, target: Shaped, value: Number | Param, **options: Unpack[Options]) -> None:
        """Sets every element of data or a view to a number, or to a parameter of its type."""
        task = v1.Task()
        if isinstance(value, Param):
            task.fill.parameter = value.name
        else:
            task.fill.value.CopyFrom(to_scalar(value))
        self._write_ref(target, task.fill.target.data)
        self._add_message(task, options)

    def call(
        self, routine: str, /, **arguments: Data | Param | Number | Iterable[str | int]
    ) -> None:
        """Calls a library routine, such as gemm, fft, solve, svd, sort or select.

            graph.call("gemm", a=A.tile(0, 1), b=B, c=C, trans_b=True, beta=1)

        Each argument's access is implied. The task's `Options` go among them.
        """
        options: Any = {name: arguments.pop(name) for name in _OPTIONS & arguments.keys()}
        task = v1.Task()
        task.call.name = routine
        for name, value in arguments.items():
            message = task.call.arguments[name]
            if name == "axes":
                message.numbers.SetInParent()
                message.numbers.values.extend(to_extents(value))  # type: ignore[arg-type]
            elif isinstance(value, Data):
                self._write_ref(value, message.data)
            elif isinstance(value, Param):
                message.parameter = value.name
            elif isinstance(value, str):
                message.word = value
            elif isinstance(value, int | float | complex | np.generic):
                message.scalar.CopyFrom(to_scalar(value))
            else:
                raise TypeError(
                    f"{name}={value!r} is no argument of a call\n"
                    "  pass data, with no .read() or .write(), or a parameter, number or word"
                )
        self._add_message(task, options)

    def emit(self, data: Shaped, **options: Unpack[Options]) -> None:
        """Streams the value at this point to `Job.emits`, while the job goes on."""
        task = v1.Task()
        self._write_ref(data, task.emit)
        self._add_message(task, options)

    def signal(self, event: str, **options: Unpack[Options]) -> None:
        """Adds one to a named event, which the tenant's jobs and clients share."""
        self._add_message(v1.Task(signal=event), options)

    def await_(self, event: str, **options: Unpack[Options]) -> None:
        """Waits for one signal of the event, and takes it."""
        task = v1.Task()
        setattr(task, "await", event)
        self._add_message(task, options)

    def repeat(
        self, times: Integer, *, index: str = "", **options: Unpack[Options]
    ) -> AbstractContextManager[Param]:
        """Runs the tasks of a `with` block so many times, on the device where it can.

            with graph.repeat(100) as step:
                graph.for_each("t = 0.1 * step;", t=t, step=step)

        The block gives an i64 that counts from 0. `index` names it for every body inside.
        """
        task = v1.Task(repeat=v1.Repeat(index=index or f"loop_index_{self._depth}"))
        if isinstance(times, Param):
            task.repeat.parameter = times.name
        elif isinstance(times, Arithmetic):
            self._write_expression(times, task.repeat.expression)
        else:
            task.repeat.count = operator.index(times)
        self._add_message(task, options)
        fields = v1.Task.REPEAT_FIELD_NUMBER, v1.Repeat.TASKS_FIELD_NUMBER
        return self._block(*fields, Param(task.repeat.index))

    def while_(
        self,
        flag: Shaped,
        *,
        limit: int = 1_000_000,
        on_limit: Literal["fail", "stop"] = "fail",
        index: str = "",
        **options: Unpack[Options],
    ) -> AbstractContextManager[Param]:
        """Runs the tasks of a `with` block for as long as a scalar is not 0 before a pass.

        If it is still set after `limit` passes the job fails, or with on_limit="stop" goes on.
        The block gives an index, as `repeat`'s does.
        """
        if on_limit not in ("fail", "stop"):
            raise InvalidArgument(f'on_limit is {on_limit!r}\n  write "fail" or "stop"')
        index = index or f"loop_index_{self._depth}"
        task = v1.Task(
            while_loop=v1.While(
                limit=limit, limit_is_zero=limit == 0, stop_at_limit=on_limit == "stop", index=index
            )
        )
        self._write_ref(flag, task.while_loop.flag)
        self._add_message(task, options)
        fields = v1.Task.WHILE_LOOP_FIELD_NUMBER, v1.While.TASKS_FIELD_NUMBER
        return self._block(*fields, Param(index))

    def if_(self, flag: Shaped, **options: Unpack[Options]) -> AbstractContextManager[None]:
        """Runs the tasks of a `with` block if a scalar is not 0."""
        task = v1.Task()
        self._write_ref(flag, task.branch.flag)
        self._add_message(task, options)
        return self._block(v1.Task.BRANCH_FIELD_NUMBER, v1.If.TASKS_FIELD_NUMBER, None)

    def else_(self) -> AbstractContextManager[None]:
        """The other half of the `if_` block just before it."""
        last = v1.Task.FromString(self._tasks[-1] if self._tasks else b"")
        if not last.HasField("branch") or last.branch.else_tasks:
            raise InvalidArgument("else_ must come right after the block of an if_")
        return self._block(v1.Task.BRANCH_FIELD_NUMBER, v1.If.ELSE_TASKS_FIELD_NUMBER, None)

    @contextmanager
    def _block(self, kind: int, field: int, value: T) -> Iterator[T]:
        """Nests the tasks of a `with` block in the last task, under these field numbers."""
        outer, self._tasks = self._tasks, []
        self._depth += 1
        try:
            yield value
        finally:
            outer[-1] += as_fields(kind, [as_fields(field, self._tasks)])
            self._tasks = outer
            self._depth -= 1
