"""A program as a graph of Weft's, with a task for each of its steps and nothing declared."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

import weft
from programs.program import Buffer, Copy, DoWhile, Launch, Program, Step, Zero


class InWeft:
    def __init__(self, gpu: weft.Connection, program: Program, source: str) -> None:
        self._gpu, self._program, self._source = gpu, program, source
        self._names = {buffer: f"array{number}" for number, buffer in enumerate(program.buffers)}
        self._arrays = {one: gpu.array(one.values, name=name) for one, name in self._names.items()}
        self.graph = gpu.graph()
        self.graph.module(source=source)
        self._add(program.steps)

    def run(self, no_pass: Sequence[str] = ()) -> None:
        (self.graph.run(no_pass=no_pass) if no_pass else self.graph.run()).wait()

    def time_from_cpp(self, runner: Path, jobs: int) -> float:
        """The median of so many jobs in microseconds, on the same arrays."""
        order = {"address": self._gpu.address, "source": self._source, "jobs": jobs}
        text = json.dumps(order | {"steps": self._described(self._program.steps)})
        return float(subprocess.check_output([runner], input=text, text=True))

    def values(self, buffer: Buffer) -> NDArray[Any]:
        return self._arrays[buffer].numpy()

    def free(self) -> None:
        for array in self._arrays.values():
            array.free()

    def _described(self, part: Any) -> Any:
        if isinstance(part, Buffer):
            return {"name": self._names[part], "is_float": part.values.dtype.kind == "f"}
        if isinstance(part, Launch | Copy | Zero | DoWhile):
            return {key: self._described(value) for key, value in part._asdict().items()}
        return list(map(self._described, part)) if isinstance(part, list | tuple) else part

    def _add(self, steps: list[Step]) -> None:
        graph, arrays = self.graph, self._arrays
        for step in steps:
            match step:
                case Launch(kernel, grid, block, given):
                    arguments = [arrays[one] if isinstance(one, Buffer) else one for one in given]
                    graph.kernel(kernel, arguments, grid=grid, block=block)
                case Copy(to, source):
                    graph.copy(arrays[source], arrays[to])
                case Zero(target):
                    graph.fill(arrays[target], 0)
                case DoWhile(flag, body):
                    graph.fill(arrays[flag], 1)
                    with graph.while_(arrays[flag]):
                        self._add(body)
