"""Reading a graph's message: its tasks, its names, and its text for people."""

import functools
import itertools
from collections.abc import Iterable, Iterator

from google.protobuf import text_format

from weft import v1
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
                meanings.setdefault(operand.name, set()).add(_ref(operand.data))
        return meanings

    def data_called(self, name: str) -> str:
        """The data that every body means by `name`, or `name` itself if there is no such data."""
        meant = self._meanings.get(name, set())
        return min(meant) if len(meant) == 1 else name


def _ref(ref: v1.DataRef) -> str:
    return f"{ref.name}.tile({', '.join(map(str, ref.tile))})" if ref.tile else ref.name


def _ranges(ranges: Iterable[v1.Range]) -> str:
    text = ", ".join(f"{each.begin}:{each.end}" for each in ranges)
    return text and f"[{text}]"


def _slice(part: v1.Slice) -> str:
    return _ref(part.data) + _ranges(part.ranges)


def _scalar(scalar: v1.Scalar) -> str:
    return text_format.MessageToString(scalar, as_one_line=True).split(": ", 1)[-1]


def _operands(operands: Iterable[v1.Operand]) -> str:
    def verb(operand: v1.Operand) -> str:
        return v1.Operand.Access.Name(operand.access).lower() if operand.access else "use"

    return "".join(f", {verb(operand)} {_ref(operand.data)}" for operand in operands)


def _pointers(arguments: Iterable[v1.Argument]) -> str:
    return _operands(each.operand for each in arguments if each.HasField("operand"))


def _work(task: v1.Task) -> str:
    match kind := task.WhichOneof("kind"):
        case "for_each":
            work = task.for_each
            body = " ".join(work.body.split())
            body = body if len(body) <= 60 else body[:57] + "..."
            return f'for_each{_ranges(work.over)} "{body}"{_operands(work.operands)}'
        case "kernel":
            launch = f"<<<{list(task.kernel.grid)}, {list(task.kernel.block)}>>>"
            return f"kernel {task.kernel.name}{launch}{_pointers(task.kernel.arguments)}"
        case "capture":
            return f"capture {task.capture.function}{_pointers(task.capture.arguments)}"
        case "copy":
            return f"copy {_slice(getattr(task.copy, 'from'))} to {_slice(task.copy.to)}"
        case "fill":
            value = task.fill.parameter or _scalar(task.fill.value)
            return f"fill {_slice(task.fill.target)} with {value}"
        case "call":
            arguments = (
                f"{name}={_ref(it.data) or it.parameter or it.word or _scalar(it.scalar)}"
                for name, it in sorted(task.call.arguments.items())
            )
            return f"call {task.call.name}({', '.join(arguments)})"
        case "graph":
            bound = (f"{name}={_ref(ref)}" for name, ref in sorted(task.graph.bind.items()))
            return f"graph({', '.join(bound)})"
        case "repeat":
            return f"repeat {task.repeat.parameter or task.repeat.count}:"
        case "while_loop":
            return f"while {_ref(task.while_loop.flag)}:"
        case "branch":
            return f"if {_ref(task.branch.flag)}:"
        case "emit" | "save":
            return f"{kind} {_ref(getattr(task, kind))}"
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
