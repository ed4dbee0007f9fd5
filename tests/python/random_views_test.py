"""Random programs of views, run-time values and calls, against the same programs in NumPy.

WEFT_RANDOM_VIEWS sets how many there are.
"""

import math
import os
import random

import numpy as np
import pytest

KERNELS = """
__global__ void mix(double* y, const double* x, int n, int salt) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = fmod(y[i] + 2 * x[i] + salt, 97.0);
}
__global__ void move(double* to, const double* from, long long count) {
  long long i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) to[i] = from[i];
}
"""
SIDE = 6
SHAPES = [(SIDE, SIDE, SIDE), (SIDE**2, SIDE), (SIDE, SIDE**2), (SIDE**3,)]
PASSES = ["fuse", "batch", "chain", "prune", "unroll", "loops", "specialise"]


class Program:
    """Each task is a pair: what adds it to a graph, and what does it to NumPy's arrays.

    Both take a dict with the arrays and the integers. Each integer is 0, 1 or 2.
    """

    def __init__(self, seed):
        self.dice = random.Random(seed)
        self.integers = ["parameter", "scalar"]
        self.loops = 0
        self.tasks = self.some_tasks(8)

    def integer(self):
        if self.dice.random() < 0.5:
            value = self.dice.randrange(3)
            return lambda names: value
        name, flips = self.dice.choice(self.integers), self.dice.random() < 0.3
        return lambda names: 2 - names[name] if flips else names[name] + 0

    def index(self, length, extent):
        """A slice of a length that is a number, or else one of the integers."""
        start = self.integer()
        if not isinstance(length, int):
            return lambda names: slice(1, 1 + length(names))
        step = self.dice.choice([s for s in (1, 1, 1, 2, -1) if abs(s) * length + 3 <= extent])
        if step < 0:
            return lambda names: slice(start(names) + length, start(names), -1)
        return lambda names: slice(start(names), start(names) + step * length, step)

    def view(self, lengths, arrays="abc"):
        array = self.dice.choice(arrays)
        shape = self.dice.choice([s for s in SHAPES if len(s) >= len(lengths)])
        axes = self.dice.sample(range(len(shape)), len(shape))
        kept = dict(zip(sorted(self.dice.sample(axes, len(lengths))), lengths, strict=True))
        indices = [
            self.index(kept[d], shape[axis]) if d in kept else self.integer()
            for d, axis in enumerate(axes)
        ]

        def of(names):
            key = (*(index(names) for index in indices), ...)
            return names[array].reshape(shape).transpose(axes)[key]

        return of

    def lengths(self, rank):
        known = (self.dice.randint(1, 3) for _ in range(rank))
        return [self.integer() if self.dice.random() < 0.2 else n for n in known]

    def some_tasks(self, count):
        kinds = [self.body, self.kernel, self.copy, self.fill, self.product, self.sort, self.reduce]
        kinds += [self.count, self.transpose] + [self.loop] * (len(self.integers) < 4)
        return [self.dice.choice(kinds)() for _ in range(count)]

    def place(self):
        return {"place": self.dice.choice(["host", "device:1"])} if self.dice.random() < 0.1 else {}

    def body(self):
        lengths, salt, place = self.lengths(self.dice.randint(1, 3)), self.integer(), self.place()
        y, x, at = self.view(lengths), self.view(lengths), ", ".join("ijk"[: len(lengths)])
        text = f"y({at}) = fmod(y({at}) + 3 * x({at}) + salt, 97.0);"
        return (
            lambda g, n: g.for_each(text, y=y(n), x=x(n), salt=salt(n), over=y(n), **place),
            lambda n: np.copyto(y(n), (y(n) + 3 * x(n) + salt(n)) % 97),
        )

    def kernel(self):
        lengths, salt, place = self.lengths(2), self.integer(), self.place()
        y, x = self.view(lengths, "ab"), self.view(lengths, "c")

        def add(graph, n):
            count = math.prod(
                length if isinstance(length, int) else length(n) for length in lengths
            )
            arguments = [y(n), x(n), count, salt(n)]
            graph.kernel("mix", arguments, grid=(count + 3) // 4, block=4, **place)

        return add, lambda n: np.copyto(y(n), (y(n) + 2 * x(n) + salt(n)) % 97)

    def copy(self):
        lengths = self.lengths(self.dice.randint(0, 3))
        y, x = self.view(lengths), self.view(lengths)
        return lambda g, n: g.copy(x(n), y(n)), lambda n: np.copyto(y(n), x(n).copy())

    def transpose(self):
        lengths = self.lengths(2)
        y, x = self.view(lengths), self.view(lengths[::-1])
        return lambda g, n: g.call("transpose", x=x(n), y=y(n)), lambda n: np.copyto(
            y(n), x(n).T.copy()
        )

    def fill(self):
        y, value = self.view(self.lengths(self.dice.randint(0, 3))), self.dice.randrange(97)
        return lambda g, n: g.fill(y(n), value), lambda n: y(n).fill(value)

    def product(self):
        *stack, m, k, columns = self.lengths(self.dice.choice([3, 4]))
        a, b, c = (
            self.view([*stack, m, k]),
            self.view([k, columns]),
            self.view([*stack, m, columns]),
        )
        at = "i, j, k" if stack else "i, j"

        def add(graph, n):
            graph.call("gemm", a=a(n), b=b(n), c=c(n), beta=1)
            graph.for_each(f"c({at}) = fmod(c({at}), 97.0);", c=c(n), over=c(n))

        return add, lambda n: np.copyto(c(n), (a(n) @ b(n) + c(n)) % 97)

    def sort(self):
        keys = self.view(self.lengths(1))
        return lambda g, n: g.call("sort", keys=keys(n)), lambda n: keys(n).sort()

    def reduce(self):
        lengths = [self.dice.randint(1, 3), *self.lengths(1)]
        y, x = self.view(lengths[:1], "a"), self.view(lengths, "bc")
        return (
            lambda g, n: g.for_each(
                "y.combine(i, x(i, j));", y=y(n).reduce("max"), x=x(n), over=x(n)
            ),
            lambda n: np.copyto(y(n), np.maximum(y(n), x(n).max(1, initial=0))),
        )

    def count(self):
        x = self.view([])
        return (
            lambda g, n: g.for_each("s = int(x) % 3;", s=n["scalar"], x=x(n)),
            lambda n: n["scalar"].fill(int(x(n)) % 3),
        )

    def loop(self):
        self.loops += 1
        name, passes = f"t{self.loops}", self.dice.choice([2, 3, *self.integers[2:], "parameter"])
        self.integers.append(name)
        tasks = self.some_tasks(3)
        self.integers.pop()

        def count(names):
            return passes if isinstance(passes, int) else names[passes] + 1

        def add(graph, names):
            with graph.repeat(count(names), index=name) as index:
                for task, _ in tasks:
                    task(graph, names | {name: index})

        def do(names):
            for index in range(count(names)):
                for _, task in tasks:
                    task(names | {name: index})

        return add, do


@pytest.mark.parametrize("seed", range(int(os.environ.get("WEFT_RANDOM_VIEWS", 20))))
def test_a_random_program_gives_numpys_values(gpu, seed):
    program, graph = Program(seed), gpu.graph()
    graph.module(source=KERNELS)
    start = np.random.default_rng(seed).integers(0, 97, (3, SIDE**3)).astype("f8")
    names = {
        "a": graph.data("a", values=start[0]),
        "b": graph.data("b", values=start[1], copy="move"),
        "c": graph.data("c", values=start[2]),
        "scalar": graph.data("scalar", "i32", fill=1),
        "parameter": graph.param("parameter", dtype="i32"),
    }
    for add, _ in program.tasks:
        add(graph, names)
    for parameter, no_pass in ((2, []), (0, []), (1, PASSES)):
        values = dict(
            zip("abc", start.copy(), strict=True), scalar=np.array(1), parameter=parameter
        )
        for _, do in program.tasks:
            do(values)
        result = graph.run({"parameter": parameter}, outputs=list("abc"), no_pass=no_pass).wait()
        for name in "abc":
            np.testing.assert_array_equal(result[name], values[name], f"{name} of\n{graph}")
