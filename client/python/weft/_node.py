"""The Ray actor that stands for one node's daemon."""

import collections
import dataclasses
import hashlib
import os
import pickle
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import ray
from numpy.typing import NDArray

from weft import v1
from weft._array import Array
from weft._connection import Connection, connect, local
from weft._errors import ResourceExhausted, Unavailable
from weft._graph import Graph
from weft._values import Layout, decode, encode_as

_MAX_GRAPHS = 64
_MAX_ARRAYS = 1 << 16


class Settings(NamedTuple):
    attach: str | bool
    token: str | None
    devices: str | None
    device_memory: int | str | None
    resident_bytes: int | None


class RunSpec(NamedTuple):
    """One run of a graph. Its Ray objects are fetched only if the node hasn't cached them."""

    digest: bytes
    graph: "ray.ObjectRef[Any]"
    outputs: list[str]
    bound: Mapping[str, str] = {}  # For each name in `arrays`, the data to bind it to.
    kept: Mapping[str, str] = {}  # For each output, the data that keeps a resident copy of it.
    params: Mapping[str, Any] = {}
    inputs: Mapping[str, Any] = {}
    arrays: Mapping[str, tuple[str, "ray.ObjectRef[Any]"]] = {}  # Cache key and value.
    keys: Mapping[str, str] = {}  # The cache key of each output.
    gpus: Sequence[str] = ()  # Ray's ids of the GPUs that it has given the run.

    @staticmethod
    def of(graph: Graph, outputs: list[str]) -> "RunSpec":
        pickled = pickle.dumps(graph)
        return RunSpec(hashlib.sha256(pickled).digest(), ray.put(pickled), outputs)


@dataclasses.dataclass
class NodeStatus:
    """Counts since the node's actor started."""

    address: str  # The daemon's address on its node.
    runs: int = 0
    uploads: int = 0  # Arrays that a run needed and the daemon didn't have.
    resident_bytes: int = 0


class Node:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._gpu: Connection | None = None
        # Both caches are in the order of last use.
        self._graphs: collections.OrderedDict[bytes, Graph] = collections.OrderedDict()
        self._arrays: collections.OrderedDict[tuple[str, Layout], Array] = collections.OrderedDict()

    def _connection(self) -> Connection:
        """Connects on first use, as Ray reports a constructor's error only as an actor's death."""
        with self._lock:
            if self._gpu is None:
                attach, token, devices, device_memory, resident_bytes = self._settings
                if attach:
                    gpu = connect(attach if isinstance(attach, str) else None, token=token)
                else:
                    gpu = local(devices, device_memory=device_memory)
                found = gpu.status().devices
                self._devices = _by_ray_id(found, is_private=not attach)
                half = sum(device.memory_bytes for device in found) // 2
                self._max_bytes = half if resident_bytes is None else resident_bytes
                self._status = NodeStatus(gpu.address)
                self._gpu = gpu
            return self._gpu

    def status(self) -> NodeStatus:
        self._connection()
        return self._status

    def run(self, spec: RunSpec) -> list[NDArray[Any]]:
        gpu = self._connection()
        try:
            try:
                return self._run(gpu, spec)
            except ResourceExhausted:  # Resident arrays are only a cache.
                self._shrink(0)
                gpu._transport.cleanup.wait()
                return self._run(gpu, spec)
        except Unavailable:
            os._exit(1)  # The daemon is gone. Ray starts the actor again, and repeats its calls.

    def _run(self, gpu: Connection, spec: RunSpec) -> list[NDArray[Any]]:
        graph = self._graph(gpu, spec)
        bind = {}
        for name, (key, ref) in spec.arrays.items():
            bind[spec.bound[name]] = self._resident(gpu, key, ref, name, _layout(graph, name))
        for data in spec.kept.values():
            layout = _layout(graph, data)
            bind[data] = gpu.empty(layout.shape, layout.dtype, tile=layout.tile)
        devices = [self._devices[given] for given in spec.gpus if given in self._devices]
        job = graph.run(
            spec.params, bind=bind, inputs=spec.inputs, outputs=spec.outputs, devices=devices
        )
        result = job.wait()
        for name, data in spec.kept.items():
            self._keep(spec.keys[name], bind[data])
        with self._lock:
            self._status.runs += 1
        return [result[name] for name in spec.outputs]

    def _graph(self, gpu: Connection, spec: RunSpec) -> Graph:
        with self._lock:
            graph = self._graphs.get(spec.digest)
        if graph is None:
            graph = pickle.loads(ray.get(spec.graph))
            graph._connection = gpu
        with self._lock:
            graph = self._graphs.setdefault(spec.digest, graph)
            self._graphs.move_to_end(spec.digest)
            if len(self._graphs) > _MAX_GRAPHS:
                self._graphs.popitem(last=False)
        return graph

    def _resident(self, gpu: Connection, key: str, ref: Any, name: str, layout: Layout) -> Array:
        with self._lock:
            if (key, layout) in self._arrays:
                self._arrays.move_to_end((key, layout))
                return self._arrays[key, layout]
            self._status.uploads += 1
        value = decode(encode_as(ray.get(ref), layout, f'data "{name}"'), layout.dtype)
        array = gpu.array(value, layout.dtype, tile=layout.tile)
        self._keep(key, array)
        return array

    def _keep(self, key: str, array: Array) -> None:
        array.freeze()
        with self._lock:
            if self._arrays.setdefault((key, array._layout), array) is array:
                self._status.resident_bytes += array.nbytes
        self._shrink(self._max_bytes)

    def _shrink(self, max_bytes: int) -> None:
        """Evicts the least recently used arrays. One in use is freed when its run ends."""
        with self._lock:
            while self._status.resident_bytes > max_bytes or len(self._arrays) > _MAX_ARRAYS:
                self._status.resident_bytes -= self._arrays.popitem(last=False)[1].nbytes


def _by_ray_id(devices: Iterable[v1.DaemonStatus.Device], *, is_private: bool) -> dict[str, int]:
    """The daemon's number for each GPU. Ray names a GPU as its node's CUDA_VISIBLE_DEVICES does."""
    # A private daemon inherits that variable, and an installed one is taken to see every GPU.
    listed = os.environ.get("CUDA_VISIBLE_DEVICES", "") if is_private else ""
    names = dict(enumerate(listed.split(","))) if listed else {}
    return {
        names.get(device.ordinal, str(device.ordinal)): number
        for number, device in enumerate(devices)
    }


def _layout(graph: Graph, name: str) -> Layout:
    layout = graph._layout_of(name)
    assert layout
    return layout
