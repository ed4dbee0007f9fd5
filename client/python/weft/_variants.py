"""The graphs that `weft.ray` makes of a user's: for resident arrays, and for a shared reduction."""

import math
import pickle
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from weft import v1
from weft._data import Data, Operand, Shaped
from weft._errors import InvalidArgument
from weft._footprint import call_changes, operands_in, operands_of
from weft._graph import Graph
from weft._listing import walk

_READ, _UPDATE, _REDUCE = v1.Operand.READ, v1.Operand.UPDATE, v1.Operand.REDUCE
_OPERATOR_BLOCK = 256


class _Use(NamedTuple):
    operand: v1.Operand
    graph: v1.Graph  # The graph or child graph that declares the operand's operator.


def _uses(graph: v1.Graph, name: str) -> Iterator[_Use]:
    """Each access to the data, by itself or through its bundle."""
    names = {name, name.partition(".")[0]}
    for _, task in walk(graph.tasks):
        read = [getattr(task.copy, "from").data, task.emit, task.while_loop.flag, task.branch.flag]
        read += task.kernel.symbols.values()
        changed = [task.copy.to.data, task.fill.target.data]
        for role, value in task.call.arguments.items():
            (changed if call_changes(task.call.name, role) else read).append(value.data)
        operands = [*operands_of(task.for_each)]
        operands += operands_in([*task.kernel.arguments, *task.capture.arguments])
        operands += (v1.Operand(data=ref, access=_READ) for ref in read if ref.name in names)
        operands += (v1.Operand(data=ref, access=_UPDATE) for ref in changed if ref.name in names)
        yield from (_Use(operand, graph) for operand in operands if operand.data.name in names)
        for inner, ref in task.graph.bind.items():
            if ref.name in names:
                yield from _uses(task.graph.graph, inner + name.removeprefix(ref.name))


def _array(graph: Graph, name: str) -> Shaped:
    data = graph._data.get(name)
    if not isinstance(data, Shaped):
        raise InvalidArgument(
            f'"{name}" is not an array of the graph\n  a bundle\'s members are named one by one'
        )
    return data


def check_output(graph: Graph, data: Data | str) -> str:
    return _array(graph, graph._name_of(data)).name


def _copy_of(graph: Graph) -> Graph:
    copy: Graph = pickle.loads(pickle.dumps(graph))
    return copy


def _declare_like(graph: Graph, data: Shaped, role: str) -> Shaped:
    return graph.data(f"{data.name} {role}", like=data, tile=data._layout.tile)


def for_arrays(
    graph: Graph, arrays: Iterable[str], outputs: Iterable[str]
) -> tuple[Graph, dict[str, str], dict[str, str]]:
    """Derives a graph that changes no array bound to it, and copies its outputs to other arrays.

    Also returns the name of the data to bind for each of `arrays`, and for each output.
    """
    message, variant = graph.message(), _copy_of(graph)
    tasks, variant._tasks = variant._tasks, []
    bound, kept = {}, {}
    for name in sorted(arrays):
        data = source = _array(variant, name)
        if any(use.operand.access != _READ for use in _uses(message, name)):
            source = _declare_like(variant, data, "as given")
            variant.copy(source, to=data)
        bound[name] = source.name
    variant._tasks += tasks
    for name in outputs:
        data = _array(variant, name)
        target = _declare_like(variant, data, "as kept")
        variant.copy(data, to=target)
        kept[name] = target.name
    return variant, bound, kept


class Reduction:
    """How a graph reduces into some of its data.

    Attributes:
      has_value: whether the graph gives the data a value to start from.
      from_identity: the graph, with the data starting from the operator's identity instead.
    """

    def __init__(self, graph: Graph, name: str) -> None:
        self.name = name
        self._data = _array(graph, name)
        uses = list(_uses(graph.message(), name))
        others = any(use.operand.access != _REDUCE or use.operand.reset for use in uses)
        if not uses or others or name in graph._scalars:
            raise InvalidArgument(
                f'the runs can share "{name}" only if tasks reduce into it, with no reset, and do '
                "nothing else to it\n  reduce into other data, or use map and take each run's"
            )
        self._op, self._owner = uses[0].operand.op, uses[0].graph
        own = self._own_operator(uses[0])
        if any((use.operand.op, self._own_operator(use)) != (self._op, own) for use in uses):
            raise InvalidArgument(f'the graph reduces "{name}" with several operators\n  use one')
        self._operator = own

        self.from_identity = _copy_of(graph)
        declared = next(data for data in self.from_identity._message.data if data.name == name)
        self.has_value = declared.WhichOneof("origin") is not None
        declared.ClearField("origin")
        # The reducing tasks may be in a loop that never runs, so the graph must first write the
        # identity itself.
        tasks, self.from_identity._tasks = self.from_identity._tasks, []
        data = _array(self.from_identity, name)
        for piece in [data.tile(*at) for at in np.ndindex(data.tiles)] if data.tiles else [data]:
            self.from_identity.graph(self._identity_graph(piece), bind={"total": piece})
        self.from_identity._tasks += tasks

    @staticmethod
    def _own_operator(use: _Use) -> v1.Operator | None:
        return next((op for op in use.graph.operators if op.name == use.operand.op), None)

    def _new_graph(self) -> Graph:
        graph = Graph()
        graph._message.modules.extend(self._owner.modules)
        graph._message.operators.extend([self._operator] if self._operator else [])
        return graph

    def _launch(self, graph: Graph, kernel: str, count: int, *operands: Operand) -> None:
        grid = math.ceil(count / _OPERATOR_BLOCK)
        graph.kernel(kernel, [*operands, np.int64(count)], grid=grid, block=_OPERATOR_BLOCK)

    def _identity_graph(self, like: Shaped) -> Graph:
        graph = self._new_graph()
        total = graph.data("total", like=like)
        if self._operator and self._operator.init_kernel:
            self._launch(graph, self._operator.init_kernel, total.size, total.write())
        else:
            graph.for_each("", total=total.reduce(self._op, reset=True))
        return graph

    def combining(self, count: int) -> Graph:
        """A graph that combines the flat arrays part1, part2 and so on into part0."""
        graph = self._new_graph()
        size = self._data.size
        total, *parts = (graph.data(f"part{at}", self._data.element, size) for at in range(count))
        for part in parts:
            if self._operator and self._operator.combine_kernel:
                self._launch(
                    graph, self._operator.combine_kernel, size, total.update(), part.read()
                )
            else:
                graph.for_each(
                    "total.combine(i, part(i));",
                    total=total.reduce(self._op),
                    part=part.read(),
                    over=size,
                )
        return graph
