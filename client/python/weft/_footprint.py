"""Which of the daemon's arrays a job reads and changes, as far as its graph shows."""

import functools
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from weft import v1

# The arguments that library calls change.
_CHANGED_BY_CALL = {"trsm": ("b",), "potrf": ("a",), "solve": ("x",), "lstsq": ("x",)}
_CHANGED_BY_OTHER_CALLS = ("c", "y", "q", "r", "u", "s", "vt", "w", "v", "count", "keys", "values")


class Uses(NamedTuple):
    """The arrays that a job uses, each identified by its name or else by a unique object."""

    needs: tuple[Hashable, ...] = ()  # The job may read their old values.
    changes: tuple[Hashable, ...] = ()
    opaque: bool = False  # The job runs a named graph, which may use any named array.


def call_changes(routine: str, argument: str) -> bool:
    return argument in _CHANGED_BY_CALL.get(routine, _CHANGED_BY_OTHER_CALLS)


def operands_in(arguments: Iterable[v1.Argument]) -> Iterator[v1.Operand]:
    for argument in arguments:
        if argument.HasField("operand"):
            yield argument.operand
        elif argument.HasField("struct_value"):
            yield from operands_in(argument.struct_value.fields)


@functools.lru_cache(maxsize=256)
def _words_in(body: str) -> frozenset[str]:
    return frozenset(re.findall(r"(?<![\w.])[^\W\d]\w*", body))


def operands_of(task: v1.ForEach) -> Iterator[v1.Operand]:
    """Those that it lists, and one with no access for any other data that its body may name."""
    yield from task.operands
    listed = {operand.name or operand.data.name for operand in task.operands}
    for name in _words_in(task.body) - listed:
        yield v1.Operand(data=v1.DataRef(name=name))


class _Effects:
    """What tasks do to a graph's data, by the graph's names for it."""

    def __init__(self, tasks: Iterable[v1.Task], scalars: Iterable[str] = ()) -> None:
        self._changed: set[str] = set()
        self._replaced: set[str] = set()  # Wholly overwritten at first use.
        self._seen = set(scalars)
        self._add(tasks, certain=True)

    def uses(self, arrays: Mapping[str, Hashable]) -> Uses:
        """Translates the effects to the arrays that are bound to the graph's names."""
        needs = tuple(array for name, array in arrays.items() if name not in self._replaced)
        return Uses(needs, tuple(array for name, array in arrays.items() if self._changes(name)))

    def _changes(self, name: str) -> bool:
        """Whether the tasks change the data, by itself or through its bundle."""
        return name in self._changed or name.partition(".")[0] in self._changed

    def _read(self, *refs: v1.DataRef) -> None:
        self._seen.update(ref.name for ref in refs)

    def _change(self, ref: v1.DataRef, *, whole: bool = False) -> None:
        name = ref.name
        self._changed.add(name)
        if name not in self._seen:
            self._seen.add(name)
            if whole and not ref.tile and not ref.views:
                self._replaced.add(name)

    def _add_operands(self, operands: Iterable[v1.Operand], certain: bool) -> None:
        for operand in operands:
            if (access := operand.access) == v1.Operand.READ:
                self._seen.add(operand.data.name)
            else:
                whole = certain and (access == v1.Operand.WRITE or operand.reset)
                self._change(operand.data, whole=whole)

    def _add_child(self, child: v1.ChildGraph) -> None:
        inner = _Effects(child.graph.tasks)
        for name, ref in child.bind.items():
            if inner._changes(name) or any(n.startswith(f"{name}.") for n in inner._changed):
                self._change(ref)
            self._read(ref)

    def _add(self, tasks: Iterable[v1.Task], certain: bool) -> None:
        """Adds tasks in program order. `certain` is False if a loop or a branch may skip them."""
        for task in tasks:
            kind = task.WhichOneof("kind") or ""
            work: Any = getattr(task, kind)
            match kind:
                case "for_each":
                    self._add_operands(operands_of(work), certain)
                case "kernel" | "capture":
                    self._read(*task.kernel.symbols.values())
                    self._add_operands(operands_in(work.arguments), certain)
                case "copy":
                    self._read(getattr(work, "from").data)
                    self._change(work.to.data, whole=certain and not work.to.ranges)
                case "fill":
                    self._change(work.target.data, whole=certain and not work.target.ranges)
                case "call":
                    for name, argument in work.arguments.items():
                        if call_changes(work.name, name):
                            self._change(argument.data)
                        self._read(argument.data)
                case "graph":
                    self._add_child(work)
                case "repeat":
                    self._add(work.tasks, certain=False)
                case "while_loop" | "branch":
                    self._read(work.flag)
                    self._add([*work.tasks, *task.branch.else_tasks], certain=False)
                case "emit" | "save":
                    self._read(work)


class Footprint:
    """The arrays that a snapshot of a graph uses. Its tasks are parsed only when a run needs them.

    Args:
      tasks: the graph's serialized tasks.
      arrays: the stored arrays, by the graph's names for them.
      opaque: whether the graph is, or contains, a named graph, whose tasks only the daemon knows.
      scalars: the names of the data that expressions read.
    """

    def __init__(
        self,
        tasks: list[bytes],
        arrays: Mapping[str, Hashable],
        opaque: bool,
        scalars: Iterable[str] = (),
    ) -> None:
        self._scalars = tuple(scalars)
        self._tasks = tasks
        self._arrays = arrays
        self._opaque = opaque
        self._effects: _Effects | None = None
        self._unbound: Uses | None = None

    def uses(self, bound: Mapping[str, Hashable]) -> Uses:
        if bound:
            return self._of({**self._arrays, **bound})
        self._unbound = self._unbound or self._of(self._arrays)
        return self._unbound

    def _of(self, arrays: Mapping[str, Hashable]) -> Uses:
        if self._opaque or not arrays:
            return Uses(tuple(arrays.values()), tuple(arrays.values()), self._opaque)
        self._effects = self._effects or _Effects(
            map(v1.Task.FromString, self._tasks), self._scalars
        )
        return self._effects.uses(arrays)
