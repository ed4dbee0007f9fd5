"""Graphs: their declarations, and their life in the daemon."""

import sys
import threading
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, cast, overload

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import Unpack

from weft import v1
from weft._array import Array, check_owns
from weft._base_connection import BaseConnection
from weft._data import Bundle, Data, Shaped, Variable
from weft._errors import FailedPrecondition, InvalidArgument
from weft._expressions import Expression, Param
from weft._footprint import Footprint
from weft._job import JobContext
from weft._listing import BodyNames, describe, walk
from weft._modules import ModuleOptions, PathLike, read_module
from weft._parts import as_fields, printable
from weft._runnable import NamedGraph, Runnable
from weft._sparse import SparseMatrix
from weft._tasks import Options, Tasks
from weft._values import (
    DType,
    Extents,
    Layout,
    Number,
    TypeLike,
    encode,
    to_bytes,
    to_dtype,
    to_scalar,
)


def _caller() -> v1.Location:
    frame: Any = sys._getframe(1)
    while frame.f_globals is globals():
        frame = frame.f_back
    return v1.Location(file=printable(frame.f_code.co_filename), line=frame.f_lineno)


class _Registration:
    """A snapshot of a graph, which stays registered in the daemon while this object lives."""

    def __init__(self, connection: BaseConnection, graph: bytes, changes: int) -> None:
        transport = connection._transport
        self.changes = changes
        self.session = transport.session()
        request = v1.RegisterGraphRequest(session_id=self.session.id)
        request.graph.SetInParent()
        request.graph.MergeFromString(graph)
        self.id: int = transport.call("RegisterGraph", request).id
        removal = v1.RemoveGraphRequest(id=self.id)
        weakref.finalize(self, transport.release_later, self.session, "RemoveGraph", removal)


class Graph(Tasks, Runnable):
    """Data, and tasks that say how they use it. A job gives the result of running them in order.

    `Connection.graph` makes one that can run. `Graph()` makes one without a daemon, to be another's
    child or for `weft.ray`; it can be pickled. One thread at a time may add to a graph, and any
    number may run it. Adding to it after a run makes the next run check it again.

    Args:
      device_launch: launch it from the device. That allows only straight-line work on one device.
    """

    def __init__(
        self, connection: BaseConnection | None = None, *, device_launch: bool = False
    ) -> None:
        super().__init__()
        self._message = v1.Graph(device_launch=device_launch)  # Everything but the tasks.
        self._connection = connection
        self._stored: dict[str, Array] = {}  # Includes `copy_of` sources and bundle members.
        self._structs: tuple[DType, ...] = ()
        self._names = (self._changes, BodyNames([]))
        self._has_named_child = False
        self._footprint = (self._changes, Footprint([], {}, opaque=False))
        self._lock = threading.Lock()
        self._registration: _Registration | None = None

    def data(
        self,
        name: str,
        dtype: TypeLike | None = None,
        shape: Extents | None = None,
        *,
        like: Shaped | None = None,
        tile: Extents | None = None,
        fill: Number | None = None,
        values: ArrayLike | None = None,
        copy_of: Array | None = None,
        frozen: bool = False,
        copy: str = "",
    ) -> Variable:
        """Declares data of which each job has its own, unless the run binds an array to it.

        Without `fill`, `values`, `copy_of` or an input, it has no value until a task writes it.

        Args:
          dtype: Weft's name for a type, NumPy's, or a `struct`.
          shape: by default it is a scalar.
          like: gives the type and shape that aren't stated, without its tiling.
          tile: cuts it into tiles of these extents.
          fill: each run starts with this value in every element.
          values: each run starts with these.
          copy_of: each run starts with this array's value, and leaves the array as it is.
          frozen: no task may change it.
          copy: a kernel, `copy(T* to, const T* from, long long count)`, that moves it to and from
            a device in place of a memcpy.
        """
        if sum(origin is not None for origin in (fill, values, copy_of)) > 1:
            raise InvalidArgument(f'data "{name}" has more than one of fill, values and copy_of')
        message = v1.Data(name=name, frozen=frozen, copy=copy)
        if copy_of is not None:
            check_owns(self._connected(), copy_of)
            message.copy_of.CopyFrom(copy_of._handle())
            like, tile = like or copy_of, copy_of._layout.tile if tile is None else tile
        if like is not None:
            dtype = like.element if dtype is None else dtype
            shape = like.shape if shape is None else shape
        if values is not None:
            dtype, array = encode(values, dtype)
            shape = array.shape if shape is None else shape
        if dtype is None:
            raise InvalidArgument(f'data "{name}" has no type\n  give dtype, like or values')
        layout = Layout.of(dtype, () if shape is None else shape, () if tile is None else tile)
        if values is not None:
            if array.shape != layout.shape and array.ndim != 1:
                raise InvalidArgument(
                    f'data "{name}" is {layout}, but its values are {array.shape}'
                )
            message.values = to_bytes(array)
        if fill is not None:
            message.fill.CopyFrom(to_scalar(fill))
        message.layout.CopyFrom(layout.message())
        variable = Variable(name, layout)
        self._declare(variable, message)
        if copy_of is not None:
            self._stored[copy_of.name] = copy_of
        return variable

    def token(self, name: str) -> Data:
        """Declares data with no bytes, which only orders the tasks that access it."""
        token = Data(name)
        self._declare(token, v1.Data(name=name, token=True))
        return token

    def bundle(self, name: str, /, **members: Array | Variable | ArrayLike) -> Bundle:
        """Declares arrays that tasks access as one, such as a sparse matrix for spmv.

            graph.bundle("S", row_start=m.indptr, column=m.indices, value=m.data)

        A member is an Array, values for each run to start with, or data named "BUNDLE.member".
        """
        found: dict[str, Shaped] = {}
        for member, value in members.items():
            full = f"{name}.{member}"
            if isinstance(value, Array):
                found[member] = Variable(full, value._layout)
                self._declare_stored(found[member], value)
            elif not isinstance(value, Shaped):
                found[member] = self.data(full, values=value)
            elif self._data.get(full) is value:
                found[member] = value
            else:
                raise InvalidArgument(
                    f'{value!r} is no member of "{name}"\n  declare it as "{full}"'
                )
        bundle = Bundle(name, found)
        self._declare(bundle, v1.Data(name=name, bundle=v1.Data.Bundle(members=members)))
        return bundle

    def param(
        self, name: str, value: Number | None = None, *, dtype: TypeLike | None = None
    ) -> Param:
        """Declares a scalar that may change from run to run, with nothing built again.

        Its type is `dtype`, or else its default value's. Without a value, each run must give one.
        """
        if value is None and dtype is None:
            raise InvalidArgument(f'parameter "{name}" has no type\n  give a value or a dtype')
        self._message.parameters.add(
            name=name,
            dtype=to_dtype(np.asarray(value).dtype if dtype is None else dtype).code,
            value=None if value is None else to_scalar(value),
            location=_caller(),
        )
        self._changes += 1
        return Param(name)

    def size(self, name: str, value: int) -> int:
        """Makes an integer a plain variable in every for_each body, and returns it."""
        self._message.sizes.add(name=name, value=value)
        self._changes += 1
        return value

    def module(self, file: PathLike | None = None, **options: Unpack[ModuleOptions]) -> None:
        """Adds a .cu, .ptx, .cubin or .so file, or such content; see `ModuleOptions`.

        Kernel and capture tasks can name its functions, and bodies call its `__device__` ones.
        """
        self._message.modules.append(read_module(file, options, _caller()))
        self._changes += 1

    def operator(
        self,
        name: str,
        *,
        combine: str,
        identity: str | None = None,
        init: str | None = None,
        commutative: bool = False,
    ) -> str:
        """Declares an associative operator for `reduce`, and returns its name.

        Args:
          identity, combine: two C++ expressions. `a` is the earlier value and `b` the later.
          init, combine: or two kernels over whole arrays, `init(T* out, long long count)` and
            `combine(T* earlier, const T* later, long long count)`.
          commutative: unless it is, it combines in the order of the tasks and their indices.
        """
        if (identity is None) == (init is None):
            raise InvalidArgument(f'operator "{name}" needs either identity or init')
        op = v1.Operator(name=name, commutative=commutative, location=_caller())
        if init is None:
            op.identity, op.combine = str(identity), combine
        else:
            op.init_kernel, op.combine_kernel = init, combine
        self._message.operators.append(op)
        self._changes += 1
        return name

    def path(self, name: str, *, place: str) -> str:
        """Gives the tasks of a path a default place, and returns its name."""
        self._message.path_places[name] = place
        self._changes += 1
        return name

    def output(self, *data: Data) -> None:
        """Adds to what a run returns, unless the run names its own outputs."""
        self._message.outputs.extend([self._name_of(each) for each in data])
        self._changes += 1

    def graph(
        self,
        child: "Graph | NamedGraph",
        /,
        *,
        bind: Mapping[Any, Data] | None = None,
        params: Mapping[Any, Param | Expression | Number] | None = None,
        **options: Unpack[Options],
    ) -> None:
        """Runs another graph's tasks, as they stand now.

        Args:
          bind: from the child's data to this graph's. The rest starts afresh each time.
          params: from the child's parameters to this graph's, or to numbers.
        """
        task = v1.Task()
        for key, data in (bind or {}).items():
            self._write_ref(data, task.graph.bind[child._name_of(key)])
        for key, value in (params or {}).items():
            argument = task.graph.parameters[key if isinstance(key, str) else key.name]
            if isinstance(value, Param):
                argument.parameter = value.name
            elif isinstance(value, Expression):
                self._write_expression(value, argument.expression)
            else:
                argument.value.value.CopyFrom(to_scalar(value))
        if isinstance(child, NamedGraph):
            task.graph.id = child._registered_id(JobContext())
            self._has_named_child = True
        else:
            task.graph.graph.MergeFromString(bytes(child))
            self._structs += child._structs
            self._has_named_child |= child._has_named_child
            # Binding the child's arrays to this graph's data shows the daemon that an array used by
            # both graphs is the same data.
            for declared in child._message.data:
                if declared.HasField("stored") and declared.name not in task.graph.bind:
                    array = child._stored[declared.name]
                    self._write_ref(array, task.graph.bind[declared.name])
            bound = task.graph.bind
            self._scalars.update(bound[name].name for name in child._scalars if name in bound)
            for name, array in child._stored.items():
                check_owns(self._connected(), array)
                self._stored.setdefault(array.name if name == array.name else f"/{name}", array)
        self._add_message(task, options)

    def compile(self) -> None:
        """Checks and compiles the graph now, rather than at its first run."""
        self._registered_id(JobContext())

    @overload
    def save(self, data: Data, /, **options: Unpack[Options]) -> None: ...
    @overload
    def save(self, name: str) -> NamedGraph: ...
    def save(self, *what: Any, **options: Any) -> NamedGraph | None:
        """Given data, adds a task that saves it. Given a name, has the daemon keep this graph.

        `save(x)` writes all of a named array to the daemon's disk, as it is at that point, while
        the job goes on. In a loop it is a checkpoint. The daemon needs --state-dir.

        `save("name")` keeps the graph in place of any other of that name. It outlasts this
        connection, and with --state-dir the daemon. Its arrays need names too.
        """
        if not what or isinstance(what[0], str):
            return self._keep(*what, **options)
        (data,) = what
        task = v1.Task()
        self._write_ref(data, task.save)
        self._add_message(task, cast(Options, options))
        return None

    def _keep(self, name: str) -> NamedGraph:
        connection = self._connected()
        for array in self._stored.values():
            if array._session:
                raise InvalidArgument(
                    f'"{name}" would outlast {array.name}, which has no name\n'
                    "  give the array one, or use graph.data and bind an array at each run"
                )
        request = v1.RegisterGraphRequest(graph=self.message(), name=name)
        layouts = {
            key: data._layout for key, data in self._data.items() if isinstance(data, Shaped)
        }
        info = connection._transport.call("RegisterGraph", request)
        return NamedGraph(connection, info, layouts, self._current_footprint())

    def message(self) -> v1.Graph:
        """A copy of the graph as the API's message."""
        return v1.Graph.FromString(bytes(self))

    def __bytes__(self) -> bytes:
        """The graph's message, serialized."""
        if self._depth:
            raise FailedPrecondition(
                "the graph is inside a `with` block of its own\n  end that first"
            )
        tasks = as_fields(v1.Graph.TASKS_FIELD_NUMBER, self._tasks)
        return self._message.SerializeToString() + tasks

    def __repr__(self) -> str:
        tasks = sum(1 for _ in walk(map(v1.Task.FromString, self._tasks)))
        return f"<weft.Graph of {tasks} tasks and {len(self._data)} data>"

    def __str__(self) -> str:
        """The graph's data and tasks, a line each."""
        return describe(self._message, map(v1.Task.FromString, self._tasks))

    def __getstate__(self) -> tuple[Any, ...]:
        if self._stored:
            raise TypeError(
                f"the graph uses {min(self._stored)}, which stays in its daemon\n"
                "  use graph.data, and bind an array at each run"
            )
        return (
            self._message.SerializeToString(),
            self._tasks,
            self._data,
            self._structs,
            self._scalars,
        )

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        Graph.__init__(self)
        message, self._tasks, self._data, self._structs, self._scalars = state
        self._message.MergeFromString(message)
        self._changes += 1

    def _declare(self, data: Data, message: v1.Data) -> None:
        if data.name in self._data:
            raise InvalidArgument(f'the graph already has data named "{data.name}"\n  rename one')
        message.location.CopyFrom(_caller())
        self._message.data.append(message)
        self._data[data.name] = data
        if isinstance(data, Shaped) and data.element.code == v1.STRUCT:
            self._structs += (data.element,)
        self._changes += 1

    def _declare_stored(self, data: Data, array: Array) -> None:
        check_owns(self._connected(), array)
        message = v1.Data(name=data.name, layout=array._layout.message(), stored=array._handle())
        self._declare(data, message)
        self._message.data[-1].ClearField("location")  # No line of the user's declares it.
        self._stored[data.name] = array

    def _adopt(self, data: Data) -> None:
        if isinstance(data, SparseMatrix):
            for member in data.members.values():
                self._use(member)
            return self._declare(
                data, v1.Data(name=data.name, bundle=v1.Data.Bundle(members=data.members))
            )
        if not isinstance(data, Array):
            raise InvalidArgument(
                f'"{data.name}" is data of another graph\n  share arrays, or bind it to a child'
            )
        known = self._data.get(data.name)
        if not (
            isinstance(known, Array) and (known._key, known._layout) == (data._key, data._layout)
        ):
            self._declare_stored(data, data)
        elif known._connection is not data._connection or known._session is not data._session:
            check_owns(self._connected(), data)
            known._handle()

    def _connected(self) -> BaseConnection:
        if self._connection is None:
            raise FailedPrecondition(
                "the graph has no connection, so it can't run or use arrays\n"
                "  make it with gpu.graph(), or make it a child of such a graph"
            )
        return self._connection

    def _whole_message(self, context: JobContext) -> bytes:
        for array in self._stored.values():
            array._handle()
        self._fill_context(context)
        return bytes(self)

    def _registered_id(self, context: JobContext) -> int:
        connection = self._connected()
        session = connection._transport.session()
        with self._lock:
            kept = self._registration
            if not kept or kept.changes != self._changes or kept.session is not session:
                message = self._whole_message(context)
                kept = self._registration = _Registration(connection, message, self._changes)
        self._fill_context(context)
        context.keep_alive.append(kept)
        return kept.id

    def _fill_context(self, context: JobContext) -> None:
        context.structs, context.data_called = self._structs, self._body_names().data_called
        context.footprint = self._current_footprint()

    def _current_footprint(self) -> Footprint:
        if self._footprint[0] != self._changes:
            arrays = {name: array._identity for name, array in self._stored.items()}
            footprint = Footprint(self._tasks.copy(), arrays, self._has_named_child, self._scalars)
            self._footprint = (self._changes, footprint)
        return self._footprint[1]

    def _name_of(self, key: Data | str) -> str:
        """The graph's name for some data.

        A string may also name a for_each operand, if that means the same data in every task.
        """
        if not isinstance(key, str):
            if not isinstance(key, Data) or key._array is not None:
                raise TypeError(f"expected whole data or its name, not {key!r}")
            if not isinstance(key, Variable) or key.name not in self._data:
                self._use(key)
            return key.name
        return key if key in self._data else self._body_names().data_called(key)

    def _body_names(self) -> BodyNames:
        if self._names[0] != self._changes:
            self._names = (self._changes, BodyNames(self._tasks))
        return self._names[1]

    def _layout_of(self, name: str) -> Layout | None:
        data = self._data.get(name)
        return data._layout if isinstance(data, Shaped) else None

    def _default_outputs(self) -> Iterable[str]:
        return self._message.outputs

    def _arrays(self) -> Iterable[str]:
        return (array.name for array in self._stored.values())
