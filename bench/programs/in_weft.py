"""A program as a graph of Weft's, with a task for each of its steps and nothing declared."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

import weft
from programs.program import Buffer, Copy, DoWhile, Launch, Program, Step, Zero


class InWeft:
    def __init__(self, gpu: weft.Connection, program: Program, source: str) -> None:
        self._arrays = {buffer: gpu.array(buffer.values) for buffer in program.buffers}
        self.graph = gpu.graph()
        self.graph.module(source=source)
        self._add(program.steps)

    def run(self, no_pass: Sequence[str] = ()) -> None:
        self.graph.run(no_pass=no_pass).wait()

    def values(self, buffer: Buffer) -> NDArray[Any]:
        return self._arrays[buffer].numpy()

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
