"""Starting jobs: what a graph built here and one kept by the daemon have in common."""

import functools
import sys
import uuid
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, TextIO, TypeAlias, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import Unpack

from weft import v1
from weft._array import Array, check_owns, check_target, upload_new
from weft._base_connection import BaseConnection
from weft._data import Bundle, Data
from weft._errors import Error, InvalidArgument
from weft._expressions import Param
from weft._footprint import Footprint, Uses
from weft._job import Job, JobContext, plain_name
from weft._shared import Lease, is_worth_staging
from weft._streams import RunStream, start_detached
from weft._unreported import JobRecord
from weft._values import Layout, Number, decode, encode, encode_as, to_bytes, to_scalar

Params: TypeAlias = Mapping[str, Number] | Mapping[Param, Number] | Mapping[str | Param, Number]
Values: TypeAlias = dict[str, NDArray[Any]]

_MAX_REQUEST_BYTES = 2**31 - 2**20


class RunOptions(TypedDict, total=False):
    """The options of one run. Data is given by its object or by its name.

    Attributes:
      bind: arrays to use in place of the graph's data, of the same type, shape and tiles.
      inputs: the values that the graph's own data starts with.
      outputs: the data to return, in place of `Graph.output`'s; or a mapping from data to the NumPy
        arrays to fill.
      devices: the numbers of the devices that the job may use; by default any.
      deadline: seconds after which the job fails.
      atomic: unless the job succeeds, all stored data stays as it was.
      detached: the job goes on without this process, and `Connection.job` finds it again.
      idempotency_key: a second run with this key starts nothing, and follows the first one's job.
      name: for lists and logs.
      check: slowly verify that each task keeps to the accesses that it declares.
      trace: slowly time each step, for `Result.trace`.
      no_pass: passes of the planner to switch off, such as "fuse".
      stdout: where kernels' printf goes; by default sys.stdout.
    """

    bind: Mapping[Any, Array]
    inputs: Mapping[Any, ArrayLike]
    outputs: Iterable[Data | str] | Mapping[Any, NDArray[Any]] | Data
    devices: Iterable[int]
    deadline: float | None
    atomic: bool
    detached: bool
    idempotency_key: str
    name: str
    check: bool
    trace: bool
    no_pass: Iterable[str]
    stdout: TextIO


_PLAIN_OPTIONS = ("atomic", "detached", "idempotency_key", "name", "check", "trace")
_ALL_OPTIONS = frozenset(RunOptions.__annotations__)


def _take_output(name: str, layout: Layout, lease: Lease, values: Values) -> None:
    value = decode(lease.array, layout.dtype)
    values[name] = value.copy() if value is lease.array else value


def _fill_target(name: str, target: NDArray[Any], values: Values) -> None:
    if name in values:
        target[...] = values[name]
    values[name] = target


class _PreparedRun(NamedTuple):
    """A run, but for its parameters."""

    changes: int  # The graph's count of changes when this was made.
    connection: BaseConnection
    stream: RunStream
    request: bytes
    context: JobContext
    uses: Uses
    in_order: bool


def _write_parameters(params: Params, message: v1.RunOptions) -> None:
    for key, value in params.items():
        scalar = message.parameters[key if isinstance(key, str) else key.name]
        if type(value) is float:
            scalar.real = value
        else:
            scalar.CopyFrom(to_scalar(value))


class Runnable:
    """The methods of Graph and NamedGraph that start jobs."""

    _changes = 0
    _plain_run: _PreparedRun | None = None  # The last run that had no options, to use again.

    def _connected(self) -> BaseConnection:
        raise NotImplementedError

    def _registered_id(self, context: JobContext) -> int:
        """The graph's id in the daemon, registering it if needed. Also fills in `context`."""
        raise NotImplementedError

    def _whole_message(self, context: JobContext) -> bytes | None:
        """The serialized graph, or None if only the daemon has it. Also fills in `context`."""
        return None

    def _name_of(self, key: Data | str) -> str:
        return plain_name(key)

    def _layout_of(self, name: str) -> Layout | None:
        return None

    def _default_outputs(self) -> Iterable[str]:
        return ()

    def _arrays(self) -> Iterable[str]:
        return ()

    def run(self, params: Params | None = None, **options: Unpack[RunOptions]) -> Job:
        """Starts a job, and returns without waiting for it or for the jobs before it.

        The first run checks and compiles the graph, and raises if it is refused. Inputs are copied
        before this returns, except those from `shared_array`: leave them alone until the job ends.

        Args:
          params: values of parameters, for this run only.
          options: see `RunOptions`.
        """
        caller = sys._getframe(1)
        origin = (caller.f_code.co_filename, caller.f_lineno)
        if options and options.get("detached"):
            return self._run_detached(params, options, origin)
        request = b""
        if params:
            message = v1.RunRequest()
            _write_parameters(params, message.options)
            request = message.SerializeToString()
        prepared = None if options else self._plain_run
        if not (prepared and prepared.changes == self._changes and prepared.stream.is_open()):
            prepared = self._prepare(options)
        _, connection, stream, rest, context, uses, in_order = prepared
        writers = connection._writers
        record = JobRecord(uses, origin, in_order)
        job = Job(connection._transport, context, writers, record, self)
        writers.start(record, job)
        try:
            stream.send(request + rest, job)  # Parsing joined messages merges them.
        except Error:
            writers.end(record, None)
            raise
        return job

    def _prepare(self, options: RunOptions) -> _PreparedRun:
        connection, changes = self._connected(), self._changes
        if self._plain_run and self._plain_run.changes != changes:
            self._plain_run = None  # It keeps the old graph registered.
        context = JobContext(stdout=options.get("stdout"), bound=dict(options.get("bind", {})))
        request = v1.RunRequest()
        may_share = not options.get("idempotency_key")  # Another client may follow the job.
        self._write_options(options, request.options, context, may_share)
        request.graph_id = self._registered_id(context)
        prepared = _PreparedRun(
            changes,
            connection,
            connection._run_stream(),
            request.SerializeToString(),
            context,
            self._uses(options, context),
            in_order=may_share,
        )
        if not options:
            # Each run needs staging memory of its own for a large output.
            layouts = map(self._layout_of, self._default_outputs())
            staged = any(layout and is_worth_staging(layout.nbytes) for layout in layouts)
            self._plain_run = None if staged else prepared
        return prepared

    def _uses(self, options: RunOptions, context: JobContext) -> Uses:
        bind = options.get("bind", {}).items()
        return context.footprint.uses({self._name_of(data): x._identity for data, x in bind})

    def _check_may_wait(self, bind: Mapping[Any, Array]) -> None:
        connection = self._connected()
        if connection._lent:
            unbound = set(self._arrays()) - set(map(self._name_of, bind))
            connection._check_not_lent([*unbound, *(array.name for array in bind.values())])

    def _run_detached(
        self, params: Params | None, options: RunOptions, origin: tuple[str, int]
    ) -> Job:
        connection = self._connected()
        context = JobContext(stdout=options.get("stdout"), detached=True, keep_alive=[self])
        transport = connection._transport
        message = v1.RunOptions(idempotency_key=str(uuid.uuid4()))
        _write_parameters(params or {}, message)
        self._write_options(options, message, context, may_share=False)
        request: v1.SubmitRequest | v1.RunRequest
        if (graph := self._whole_message(context)) is not None:
            method, request = "Submit", v1.SubmitRequest(graph=v1.Graph.FromString(graph))
        else:
            method, request = "Run", v1.RunRequest(graph_id=self._registered_id(context))
        request.options.CopyFrom(message)
        connection._flush()
        first = start_detached(transport, method, request)
        record = JobRecord(self._uses(options, context), origin, in_order=False)
        job = Job(transport, context, connection._writers, record)
        if not first.job_id:
            job._handle_event(first, first.WhichOneof("kind"))
            job.wait()  # Raises the refusal now, since nobody may wait for a detached job.
        find = functools.partial(transport.call, "GetJob", v1.GetJobRequest(id=first.job_id))
        info = transport.retrying(find)
        connection._writers.start(record, job)
        connection._writers.detached[info.id, info.submitted] = record
        connection._watcher.follow(job, info)
        return job

    def explain(
        self,
        params: Params | None = None,
        *,
        format: Literal["text", "dot", "svg"] = "text",
        **options: Unpack[RunOptions],
    ) -> str:
        """The inferred graph and the plan that `run` would follow, with nothing run."""
        connection, context = self._connected(), JobContext()
        request = v1.ExplainRequest(format=format.upper())  # type: ignore[arg-type]
        _write_parameters(params or {}, request.options)
        self._write_options(options, request.options, context, may_share=False)
        request.graph_id = self._registered_id(context)
        connection._flush()
        with connection._transport.stream("Explain", request) as chunks:
            return b"".join(part.chunk for part in chunks).decode(errors="replace")

    def _write_options(
        self, options: RunOptions, message: v1.RunOptions, context: JobContext, may_share: bool
    ) -> None:
        if unknown := options.keys() - _ALL_OPTIONS:
            raise TypeError(f"a run has no option {min(unknown)!r}\n  parameters go in a dict")
        for option in options.keys() & _PLAIN_OPTIONS:
            if chosen := options.get(option):
                setattr(message, option, chosen)
        if (deadline := options.get("deadline")) is not None:
            if not deadline > 0:
                raise InvalidArgument(f"the deadline is {deadline}\n  give seconds, over 0")
            message.deadline_seconds = deadline
        if devices := options.get("devices"):
            message.devices.extend(devices)
        if passes := options.get("no_pass"):
            message.disabled_passes.extend([passes] if isinstance(passes, str) else passes)
        for data, array in options.get("bind", {}).items():
            check_owns(self._connected(), array)
            message.bindings[self._name_of(data)].CopyFrom(array._handle())
            context.keep_alive.append(array)
        sent = 0
        for data, given in options.get("inputs", {}).items():
            sent += self._write_input(self._name_of(data), given, message, context, may_share)
            if sent > _MAX_REQUEST_BYTES:
                raise InvalidArgument(
                    "the inputs pass 2 GiB\n  upload them as arrays, and bind those"
                )
        self._write_outputs(options.get("outputs"), message, context, may_share)

    def _write_input(
        self,
        name: str,
        value: ArrayLike,
        message: v1.RunOptions,
        context: JobContext,
        may_share: bool,
    ) -> int:
        """Adds one input to the run, and returns how many bytes that adds to the request."""
        if layout := self._layout_of(name):
            array = encode_as(value, layout, f'the input "{name}"')
        elif isinstance(value, np.ndarray | np.generic):
            # An input is sent as untyped bytes. Binding an array instead has the daemon check its
            # type and shape.
            element, array = encode(value)
            uploaded = upload_new(self._connected(), array, Layout.of(element, array.shape))
            message.bindings[name].CopyFrom(uploaded._handle())
            context.keep_alive.append(uploaded)
            return 0
        else:
            raise InvalidArgument(
                f'the type of "{name}" isn\'t known here\n'
                "  check the name, and for a named graph give a NumPy array of the declared type"
            )
        shared = self._connected()._shared
        if may_share and (place := shared.range_of(array)):
            message.shared_inputs[name].CopyFrom(place)
            context.keep_alive.append(array)
        elif may_share and (lease := shared.borrow(array.shape, array.dtype.newbyteorder("<"))):
            lease.array[...] = array
            message.shared_inputs[name].CopyFrom(lease.range)
            context.leases.append(lease)
        else:
            if array.nbytes <= _MAX_REQUEST_BYTES:
                message.inputs[name] = to_bytes(array)
            return array.nbytes
        return 0

    def _write_outputs(
        self, outputs: Any, message: v1.RunOptions, context: JobContext, may_share: bool
    ) -> None:
        targets = {}
        if outputs is None:
            names = list(self._default_outputs())
        else:
            if isinstance(outputs, Mapping):
                targets = {self._name_of(data): target for data, target in outputs.items()}
            names = []
            for data in [outputs] if isinstance(outputs, Data | str) else outputs:
                members = data.members.values() if isinstance(data, Bundle) else [data]
                names += map(self._name_of, members)
            message.outputs.SetInParent()
            message.outputs.names.extend(names)
        shared = self._connected()._shared
        for name in dict.fromkeys(names):
            layout, target = self._layout_of(name), targets.get(name)
            if target is not None and layout is None:
                raise InvalidArgument(
                    f"the type of \"{name}\" isn't known here, so it can't fill an array\n"
                    "  list the outputs, and take them from the result"
                )
            if layout is None:
                continue
            place = None
            if target is not None:
                check_target(target, layout, f'the output "{name}"')
                if may_share and target.nbytes == layout.nbytes:
                    place = shared.range_of(target)
            if (
                not place
                and may_share
                and (lease := shared.borrow(layout.shape, layout.dtype.stored))
            ):
                place = lease.range
                context.output_hooks.append(functools.partial(_take_output, name, layout, lease))
                context.leases.append(lease)
            if place:
                message.shared_outputs[name].CopyFrom(place)
            if isinstance(target, np.ndarray):
                context.output_hooks.append(functools.partial(_fill_target, name, target))


class NamedGraph(Runnable):
    """A graph that the daemon keeps, from `Graph.save` or `Connection.named_graph`.

    Its data is given by name. A graph from `named_graph` doesn't know the types of its data, so
    each input is uploaded and bound, and must be a NumPy array of the declared type and shape.
    """

    def __init__(
        self,
        connection: BaseConnection,
        info: v1.GraphInfo,
        layouts: Mapping[str, Layout] = {},
        footprint: Footprint = JobContext.footprint,
    ) -> None:
        self.name = info.name
        self._layouts = layouts
        self._footprint = footprint
        self._connection = connection
        self._session = connection._transport.session()
        self._id = info.id

    def _connected(self) -> BaseConnection:
        return self._connection

    def _registered_id(self, context: JobContext) -> int:
        if self._session is not self._connection._transport.session():
            found = self._connection._find_graph(self.name)
            self._id, self._session = found.id, self._connection._transport.session()
        context.structs = tuple(layout.dtype for layout in self._layouts.values())
        context.footprint = self._footprint
        return self._id

    def _layout_of(self, name: str) -> Layout | None:
        return self._layouts.get(name)

    def remove(self) -> None:
        """Removes the graph from the daemon. Jobs that were started go on."""
        request = v1.RemoveGraphRequest(id=self._registered_id(JobContext()))
        self._connection._flush()
        self._connection._transport.call("RemoveGraph", request)

    def __repr__(self) -> str:
        return f"<weft.NamedGraph {self.name}>"
