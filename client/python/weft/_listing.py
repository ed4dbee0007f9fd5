"""Reading a graph's message: its tasks, its names, and its text for people."""

import functools
import itertools
from collections.abc import Iterable, Iterator

from google.protobuf import text_format

from weft import v1
from weft._expressions import expression_text, ref_text
from weft._values import Layout

_MAX_LINES = 100


def walk(tasks: Iterable[v1.Task], depth: int = 0) -> Iterator[tuple[int, v1.Task]]:
    """Each task with its depth, in the order written, without those of child graphs."""
    for task in tasks:
        yield depth, task
        for inner in (task.repeat, task.while_loop, task.branch):
            yield from walk(inner.tasks, depth + 1)
        yield from walk(task.branch.else_tasks, depth + 1)


class BodyNames:
    """Maps the operand names of for_each bodies to data.

    Users know an unnamed array only by such a name.
    """

    def __init__(self, tasks: list[bytes]) -> None:
        self._tasks = tasks

    @functools.cached_property
    def _meanings(self) -> dict[str, set[str]]:
        meanings: dict[str, set[str]] = {}
        for _, task in walk(map(v1.Task.FromString, self._tasks)):
            for operand in task.for_each.operands:
                meanings.setdefault(operand.name, set()).add(ref_text(operand.data))
        return meanings

    def data_called(self, name: str) -> str:
        """The data that every body means by `name`, or `name` itself if there is no such data."""
        meant = self._meanings.get(name, set())
        return min(meant) if len(meant) == 1 else name


def _range(each: v1.Range) -> str:
    begin = expression_text(each.begin_expression) or each.begin
    return f"{begin}:{expression_text(each.end_expression) or each.end}"


def _ranges(ranges: Iterable[v1.Range]) -> str:
    text = ", ".join(map(_range, ranges))
    return text and f"[{text}]"


def _slice(part: v1.Slice) -> str:
    return ref_text(part.data) + _ranges(part.ranges)


def _scalar(scalar: v1.Scalar) -> str:
    return text_format.MessageToString(scalar, as_one_line=True).split(": ", 1)[-1]


def _call_value(value: v1.Call.Value) -> str:
    if value.HasField("numbers"):
        return str(list(value.numbers.values))
    return ref_text(value.data) or value.parameter or value.word or _scalar(value.scalar)


def _operands(operands: Iterable[v1.Operand]) -> str:
    def verb(operand: v1.Operand) -> str:
        return v1.Operand.Access.Name(operand.access).lower() if operand.access else "use"

    return "".join(f", {verb(operand)} {ref_text(operand.data)}" for operand in operands)


def _pointers(arguments: Iterable[v1.Argument]) -> str:
    return _operands(each.operand for each in arguments if each.HasField("operand"))


def _work(task: v1.Task) -> str:
    match kind := task.WhichOneof("kind"):
        case "for_each":
            work = task.for_each
            body = " ".join(work.body.split())
            body = body if len(body) <= 60 else body[:57] + "..."
            over = f" over {ref_text(work.over_data)}" if work.HasField("over_data") else ""
            return f'for_each{over or _ranges(work.over)} "{body}"{_operands(work.operands)}'
        case "kernel":
            grid = [
                *map(str, task.kernel.grid),
                *map(expression_text, task.kernel.grid_expressions),
            ]
            launch = f"<<<[{', '.join(grid)}], {list(task.kernel.block)}>>>"
            return f"kernel {task.kernel.name}{launch}{_pointers(task.kernel.arguments)}"
        case "capture":
            return f"capture {task.capture.function}{_pointers(task.capture.arguments)}"
        case "copy":
            return f"copy {_slice(getattr(task.copy, 'from'))} to {_slice(task.copy.to)}"
        case "fill":
            value = task.fill.parameter or _scalar(task.fill.value)
            return f"fill {_slice(task.fill.target)} with {value}"
        case "call":
            given = sorted(task.call.arguments.items())
            arguments = (f"{name}={_call_value(value)}" for name, value in given)
            return f"call {task.call.name}({', '.join(arguments)})"
        case "graph":
            bound = (f"{name}={ref_text(ref)}" for name, ref in sorted(task.graph.bind.items()))
            return f"graph({', '.join(bound)})"
        case "repeat":
            count = task.repeat.parameter or expression_text(task.repeat.expression)
            return f"repeat {count or task.repeat.count}:"
        case "while_loop":
            return f"while {ref_text(task.while_loop.flag)}:"
        case "branch":
            return f"if {ref_text(task.branch.flag)}:"
        case "emit" | "save":
            return f"{kind} {ref_text(getattr(task, kind))}"
    return f"{kind} {getattr(task, str(kind))}"


def _task_lines(tasks: Iterable[v1.Task], indent: str) -> Iterator[str]:
    for task in tasks:
        options = {"name": task.name, "place": task.place, "path": task.path}
        options["after"] = " ".join(task.after)
        notes = ", ".join(f"{key} {value}" for key, value in options.items() if value)
        yield indent + _work(task) + (notes and f"  # {notes}")
        for inner in (task.repeat, task.while_loop, task.branch):
            yield from _task_lines(inner.tasks, indent + "  ")
        if task.branch.else_tasks:
            yield indent + "else:"
            yield from _task_lines(task.branch.else_tasks, indent + "  ")


def _data_line(data: v1.Data) -> str:
    origin = data.WhichOneof("origin")
    if origin in ("token", "bundle"):
        return f"{origin} {data.name}"
    return f"data {data.name}: {Layout.from_message(data.layout)}{f' ({origin})' if origin else ''}"


def _first(lines: Iterator[str]) -> list[str]:
    return [*itertools.islice(lines, _MAX_LINES), *("..." for _ in itertools.islice(lines, 1))]


def describe(graph: v1.Graph, tasks: Iterable[v1.Task]) -> str:
    lines = [
        f"param {each.name}: {v1.DType.Name(each.dtype).lower()}"
        + (f" = {_scalar(each.value)}" if each.HasField("value") else "")
        for each in graph.parameters
    ]
    lines += _first(map(_data_line, graph.data)) + _first(_task_lines(tasks, ""))
    if graph.outputs:
        lines.append(f"outputs {', '.join(graph.outputs)}")
    return "\n".join(lines)
