"""Runs graphs on the GPU nodes of a Ray cluster. It needs the extra `weft[ray]`.

    with weft.ray.Cluster() as cluster:
        shards = cluster.scatter(np.split(values, 8))
        total = cluster.reduce(graph, [{"x": shard} for shard in shards], into="total")
        print(total.numpy())

Each run of a graph is a Ray task, and each array a Ray object. So Ray sends a run to the node that
has its arrays, moves those that are elsewhere, and runs again what a lost node had. The task hands
the work to its node's daemon, which keeps recently used arrays on its devices.
"""

import uuid
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
import ray
from numpy.typing import ArrayLike, NDArray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from weft._data import Data
from weft._errors import FailedPrecondition, InvalidArgument, Unavailable
from weft._expressions import Param
from weft._graph import Graph
from weft._node import Node, NodeStatus, RunSpec, Settings
from weft._variants import Reduction, check_output, for_arrays

__all__ = ["Array", "Cluster", "NodeStatus"]

T = TypeVar("T")
Run = Mapping[Any, Any]

_FAN_IN = 16
_ray: Any = ray  # Its annotations don't follow options() and remote().
_daemons: dict[str, Any] = {}  # In a Ray worker: this node's actor, by cluster.


def _on(node: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node, soft=False)


class _Daemons:
    """An actor beside the driver. It owns the nodes' actors, which thus end with the driver."""

    def __init__(self, settings: Settings, retries: int) -> None:
        self._settings = settings
        self._actors: dict[str, Any] = {}
        self._node_class = _ray.remote(
            num_cpus=0,
            max_concurrency=64,
            max_restarts=-1,
            max_task_retries=retries,
            # The GPUs are asked for by the runs, and Ray would hide them from this actor.
            runtime_env={"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}},
        )(Node)

    def on(self, node: str) -> Any:
        if node not in self._actors:
            placed = self._node_class.options(scheduling_strategy=_on(node))
            self._actors[node] = placed.remote(self._settings)
        return self._actors[node]

    def started(self) -> dict[str, Any]:
        return self._actors


def _run(cluster: str, daemons: Any, spec: RunSpec, *arrays: object) -> Any:
    """Runs a graph on this node. `arrays` is passed only so that Ray runs this near them."""
    if cluster not in _daemons:
        _daemons[cluster] = ray.get(daemons.on.remote(ray.get_runtime_context().get_node_id()))
    spec = spec._replace(gpus=[str(gpu) for gpu in ray.get_gpu_ids()])
    outputs = ray.get(_daemons[cluster].run.remote(spec))
    return outputs if len(outputs) > 1 else outputs[0]


def _combine(cluster: str, daemons: Any, spec: RunSpec, *parts: NDArray[Any]) -> Any:
    inputs = {f"part{at}": part.reshape(-1) for at, part in enumerate(parts)}
    return _run(cluster, daemons, spec._replace(inputs=inputs)).reshape(parts[0].shape)


def _make(function: Callable[[Any], ArrayLike], argument: Any) -> NDArray[Any]:
    return np.asarray(function(argument))


class Array:
    """An array somewhere in the cluster, perhaps still to be computed. It never changes.

    Attributes:
      ref: the Ray object that holds it as a NumPy array.
    """

    def __init__(self, ref: "ray.ObjectRef[Any]", key: str) -> None:
        self.ref = ref
        self._key = key  # Its key in the nodes' caches, including on the node that computes it.

    def numpy(self) -> NDArray[Any]:
        """Waits for the array and fetches it, read-only. Raises the error of a run that failed."""
        return np.asarray(ray.get(self.ref))

    def __repr__(self) -> str:
        return f"<weft.ray.Array {self._key}>"


class Cluster:
    """One daemon on each node that has a resource, in the Ray cluster that this process is in.

    A node that joins later gets its daemon with its first run.

    Args:
      resource: the Ray resource that marks the nodes.
      slots: how many runs at once a node takes for each unit of it.
      attach: the address at which each node has a daemon already, or True for the usual one.
        Otherwise each gets a private daemon, which ends with the cluster.
      token: for the daemons that it attaches to.
      devices, device_memory: for private daemons, as `weft.local` takes them.
      resident_bytes: how much of the arrays used last each daemon keeps. By default half of its
        devices' memory.
      retries: how often Ray tries a run again when its node or daemon is lost.
    """

    def __init__(
        self,
        *,
        resource: str = "GPU",
        slots: int = 4,
        attach: str | bool = False,
        token: str | None = None,
        devices: str | None = None,
        device_memory: int | str | None = None,
        resident_bytes: int | None = None,
        retries: int = 3,
    ) -> None:
        if attach and (devices or device_memory):
            raise InvalidArgument("devices and device_memory can't change a daemon that is there")
        if not 1 <= slots <= 1000:
            raise InvalidArgument(f"slots is {slots}\n  give from 1 to 1,000")
        if not ray.is_initialized():
            raise FailedPrecondition("this process is in no Ray cluster\n  call ray.init() first")
        nodes = [n["NodeID"] for n in _ray.nodes() if n["Alive"] and n["Resources"].get(resource)]
        if not nodes:
            raise Unavailable(
                f'no node of the Ray cluster has the resource "{resource}"\n'
                "  add one, or name the resource that marks Weft's nodes with resource="
            )
        share = (10_000 // slots) / 10_000  # Ray counts in ten-thousandths.
        needs = {"num_gpus": share} if resource == "GPU" else {"resources": {resource: share}}
        task = _ray.remote(num_cpus=0, max_retries=retries, max_calls=0, **needs)
        self._run, self._combine, self._make = task(_run), task(_combine), task(_make)
        self._id = uuid.uuid4().hex
        settings = Settings(attach, token, devices, device_memory, resident_bytes)
        here = _on(ray.get_runtime_context().get_node_id())
        directory = _ray.remote(num_cpus=0, scheduling_strategy=here)(_Daemons)
        self._daemons = directory.remote(settings, retries)
        try:
            actors = ray.get([self._daemons.on.remote(node) for node in nodes])
            ray.get([actor.status.remote() for actor in actors])
        except BaseException:
            self.close()
            raise

    def scatter(self, values: Iterable[ArrayLike]) -> list[Array]:
        """Spreads arrays over the nodes."""
        return self.generate(np.asarray, values)

    def generate(self, function: Callable[[T], ArrayLike], arguments: Iterable[T]) -> list[Array]:
        """Calls a function that makes or loads an array on the nodes, once for each argument.

        The arrays never pass through this process. A call is made again if its array is lost.
        """
        self._check_open()
        spread = self._make.options(scheduling_strategy="SPREAD")
        refs = [spread.remote(function, argument) for argument in arguments]
        return [Array(ref, ref.hex()) for ref in refs]

    def map(
        self, graph: Graph, runs: Iterable[Run], outputs: Iterable[Data | str] | None = None
    ) -> list[dict[str, Array]]:
        """Starts a run of the graph for each of `runs`, and returns their outputs by name.

        It doesn't wait. The outputs stay where they are made, and can go into further runs.

        Args:
          graph: a `weft.Graph()`, or any that uses no stored arrays.
          runs: each maps parameters to numbers, and the graph's data to the values that it starts
            with: an Array, a Ray object or a NumPy array. What a run changes is its own copy.
          outputs: by default those of `Graph.output`.
        """
        chosen = graph._default_outputs() if outputs is None else outputs
        chosen = [chosen] if isinstance(chosen, Data | str) else chosen
        names = list(dict.fromkeys(check_output(graph, data) for data in chosen))
        if not names:
            raise InvalidArgument("the runs would return nothing\n  give outputs, or graph.output")
        return self._map(graph, runs, names, keep=True)

    def reduce(self, graph: Graph, runs: Iterable[Run], into: Data | str) -> Array:
        """Runs the graph as `map` does, with all the runs reducing into the same data.

        The result is that of one run after another: the data's first value counts once, and the
        graph's own operator combines the runs in their order, on the nodes' devices, in a tree that
        depends only on their number. The graph may do nothing to `into` but reduce.
        """
        reduction = Reduction(graph, check_output(graph, into))
        name, runs = reduction.name, list(runs)
        if not runs:
            raise InvalidArgument("there are no runs to reduce")
        if any(name == _name(key) for run in runs[1:] for key in run):
            raise InvalidArgument(f'only the first run can give "{name}" a value to start from')
        given = any(name == _name(key) for key in runs[0])
        first = graph if given or reduction.has_value else reduction.from_identity
        outputs = self._map(first, runs[:1], [name], keep=False)
        outputs += self._map(reduction.from_identity, runs[1:], [name], keep=False)
        parts = [output[name].ref for output in outputs]
        specs: dict[int, RunSpec] = {}
        while len(parts) > 1:
            groups = [parts[at : at + _FAN_IN] for at in range(0, len(parts), _FAN_IN)]
            for count in set(map(len, groups)) - specs.keys():
                specs[count] = RunSpec.of(reduction.combining(count), ["part0"])
            parts = [
                self._combine.remote(self._id, self._daemons, specs[len(group)], *group)
                if len(group) > 1
                else group[0]
                for group in groups
            ]
        return Array(parts[0], parts[0].hex())

    def status(self) -> dict[str, NodeStatus]:
        """What the daemon of each live node has done, by Ray's id of the node."""
        self._check_open()
        actors = ray.get(self._daemons.started.remote())
        alive = [n["NodeID"] for n in _ray.nodes() if n["Alive"] and n["NodeID"] in actors]
        statuses = ray.get([actors[node].status.remote() for node in alive])
        return dict(zip(alive, statuses, strict=True))

    def close(self) -> None:
        """Ends the private daemons, or the sessions with those it attached to. Runs fail."""
        if self._daemons is not None:
            ray.kill(self._daemons)
            self._daemons = None

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._daemons is None:
            raise FailedPrecondition("the cluster is closed")

    def _map(
        self, graph: Graph, runs: Iterable[Run], outputs: list[str], keep: bool
    ) -> list[dict[str, Array]]:
        self._check_open()
        parameters = {parameter.name for parameter in graph._message.parameters}
        variants: dict[frozenset[str], RunSpec] = {}
        near_arrays = self._run.options(num_returns=len(outputs))
        # Ray would pack runs that have no arrays onto one node after another.
        spread = self._run.options(num_returns=len(outputs), scheduling_strategy="SPREAD")
        results = []
        for run in runs:
            values = {_name(key): value for key, value in run.items()}
            if unknown := values.keys() - parameters - graph._data.keys():
                raise InvalidArgument(f'the graph has no parameter or data named "{min(unknown)}"')
            params = {name: values.pop(name) for name in parameters & values.keys()}
            arrays = {
                name: value if isinstance(value, Array) else Array(value, value.hex())
                for name, value in values.items()
                if isinstance(value, Array | ray.ObjectRef)
            }
            if (names := frozenset(arrays)) not in variants:
                variant, bound, kept = for_arrays(graph, names, outputs if keep else [])
                variants[names] = RunSpec.of(variant, outputs)._replace(bound=bound, kept=kept)
            keys = {name: uuid.uuid4().hex for name in outputs}
            spec = variants[names]._replace(
                params=params,
                inputs={name: value for name, value in values.items() if name not in arrays},
                arrays={name: (array._key, array.ref) for name, array in arrays.items()},
                keys=keys,
            )
            task = near_arrays if arrays else spread
            refs = task.remote(self._id, self._daemons, spec, *(a.ref for a in arrays.values()))
            refs = refs if len(outputs) > 1 else [refs]
            results.append({n: Array(ref, keys[n]) for n, ref in zip(outputs, refs, strict=True)})
        return results


def _name(key: Data | Param | str) -> str:
    return key if isinstance(key, str) else key.name
