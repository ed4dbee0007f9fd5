"""Seeded random sequences of launches give the same bits whether or not they are specialised.

The launches are those that the passes merge and tile, and their near misses: stencils with every
kind of edge, sweeps, sums of blocks, gathers, copies and fills, written out or in loops.
WEFT_RANDOM_SEQUENCES says how many to try.
"""

import contextlib
import math
import os
import random

import numpy as np
import pytest

import weft

SEQUENCES = int(os.environ.get("WEFT_RANDOM_SEQUENCES", "40"))
TYPES = {"u2": "unsigned short", "u4": "unsigned", "u8": "unsigned long long"}
ARRAYS = "abcd"
SIGNATURE = "(T* out, const T* in, const T* also, int step, int p)"


class Sequence:
    def __init__(self, seed):
        self.dice = dice = random.Random(seed)
        rank = dice.choice([1, 2, 2, 2, 3])
        most = dice.choice([[300, 20, 9], [40_000, 150, 40]])[rank - 1]
        self.shape = [dice.randint(most // 3, most) for _ in range(rank)]  # x comes first.
        self.count = math.prod(self.shape)
        self.dtype = dice.choice(list(TYPES))
        self.block = [
            dice.choice([[16, 64, 96], [4, 16, 32], [4, 8]][rank - 1]) for _ in self.shape
        ]
        self.source = f"using T = {TYPES[self.dtype]};\n"
        self.kernels = 0
        makers = [self.stencil] * 6 + [self.body, self.body, self.copy, self.copy]
        if dice.random() < 0.5:
            makers += [self.sweep, self.sweep, self.sum_blocks, self.gather, self.fill, self.shift]
        self.period = [dice.choice(makers)() for _ in range(dice.randint(1, 3))]
        self.passes = dice.randint(1, 12)

    def kernel(self, code, grid, block, *, in_place=False):
        name, self.kernels = f"k{self.kernels}", self.kernels + 1
        self.source += f'extern "C" __global__ void {name}{SIGNATURE} {{ {code} }}\n'

        def add(graph, out, source, also, step, p):
            args = [out, out if in_place else source, also, step, p]
            graph.kernel(name, args, grid=grid, block=block)

        return add

    def offsets(self, radius):
        dice = self.dice
        return [
            [dice.randint(-radius, radius) for _ in self.shape] for _ in range(dice.randint(1, 4))
        ]

    def flat(self, indices):
        text = "0"
        for index, extent in zip(indices[::-1], self.shape[::-1], strict=True):
            text = f"({text}) * {extent} + ({index})"
        return text

    def value(self, reads):
        terms = " + ".join(f"{2 * at + 3}ULL * {read}" for at, read in enumerate(reads))
        return f"({terms} + {self.dice.choice(['1', 'step', 'p'])}) >> 1"

    def stencil(self):
        dice, shape = self.dice, self.shape
        names, radius = "xyz"[: len(shape)], dice.choice([0, 1, 1, 1, 2])
        edge = dice.choice(["inside", "inside", "clamp", "wrap", "choose", "zero", "flat"])
        if dice.random() < 0.25:
            grid, block = -(-self.count // 128), 128
            code = "const int t = blockIdx.x * blockDim.x + threadIdx.x;"
            for d, name in enumerate(names):
                rest = f" % {shape[d]}" * (d + 1 < len(shape))
                code += f"const int {name} = t / {math.prod(shape[:d])}{rest};"
        else:
            order = (
                dice.sample(range(len(shape)), len(shape))
                if dice.random() < 0.2
                else range(len(shape))
            )
            grid, block = [-(-shape[d] // self.block[at]) for at, d in enumerate(order)], self.block
            code = "".join(
                f"const int {names[d]} = blockIdx.{c} * blockDim.{c} + threadIdx.{c};"
                for c, d in zip(names, order, strict=True)
            )
        margin = radius if edge == "inside" else 0
        for name, extent in zip(names, shape, strict=True):
            code += f"if ({name} < {margin} || {name} >= {extent - margin}) return;"
        own = self.flat(names)
        moved = {
            "clamp": "min(max({i} + {d}, 0), {n} - 1)",
            "wrap": "({i} + {d} + {n}) % {n}",
            "choose": "{i} + {d} < 0 ? {i} + {d} + {n} : "
            "{i} + {d} >= {n} ? {i} + {d} - {n} : {i} + {d}",
        }.get(edge, "{i} + {d}")
        reads = [f"{dice.choice(['in', 'also', 'out'])}[{own}]"]
        for offset in self.offsets(radius):
            parts = list(zip(names, offset, shape, strict=True))
            at = self.flat([moved.format(i=i, d=d, n=n) for i, d, n in parts])
            test = {
                "zero": " && ".join(f"{i} + {d} >= 0 && {i} + {d} < {n}" for i, d, n in parts),
                "flat": f"{at} >= 0 && {at} < {self.count}",
            }.get(edge, "true")
            reads.append(f"({test} ? {dice.choice(['in', 'in', 'also'])}[{at}] : 0)")
        when = dice.choice(
            ["true"] * 3 + [f"in[{own}] % 3 != 0", f"({'+'.join(names)} + step) % 2"]
        )
        code += f"if ({when}) out[{own}] = {self.value(reads)};"
        return self.kernel(code, grid, block, in_place=radius == 0 and dice.random() < 0.3)

    def body(self):
        names, radius = "ijk"[: len(self.shape)], self.dice.choice([0, 1, 1, 2])
        offsets = self.offsets(radius)
        reads = [f"x({', '.join(map('{} + {}'.format, names, one))})" for one in offsets]
        text = f"y({', '.join(names)}) = {self.value(reads)};"
        over = [range(radius, extent - radius) for extent in self.shape[::-1]]

        def add(graph, out, source, _, step, p):
            graph.for_each(text, y=out, x=source, step=step, p=p, over=over)

        return add

    def sweep(self):
        """Each launch makes one row or column from the one before, perhaps of the next thread."""
        dice, lines = self.dice, 13
        length = self.count // lines - 1
        along, across = dice.choice([(1, length + 1), (lines, 1), (1, length)])
        code = f"""const int t = blockIdx.x * blockDim.x + threadIdx.x;
            if (t >= {length - 1}) return;
            const int at = t * {along} + (step % {lines - 1} + 1) * {across};
            out[at] =
              {self.value([f"in[at - {across - dice.choice([0, 0, along])}]", "also[at]"])};"""
        return self.kernel(code, -(-length // 64), 64, in_place=across != length)

    def sum_blocks(self):
        threads, count = 64, self.count
        code = f"""__shared__ T part[{threads}];
            const int t = blockIdx.x * {threads} + threadIdx.x;
            part[threadIdx.x] = t < {count} ? in[t] : 0;
            for (int half = blockDim.x / 2; half > 0; half /= 2) {{
              __syncthreads();
              if (threadIdx.x < half) part[threadIdx.x] += part[threadIdx.x + half];
            }}
            __syncthreads();
            if (t < {count}) out[t] = {self.value(["part[0]", "also[t]"])};"""
        return self.kernel(code, -(-count // threads), threads)

    def gather(self):
        code = f"""const int t = blockIdx.x * blockDim.x + threadIdx.x;
            if (t < {self.count})
              out[t] = {self.value([f"in[also[t] % {self.count}]", "in[t]"])};"""
        return self.kernel(code, -(-self.count // 64), 64)

    def copy(self):
        return lambda graph, out, source, *_: graph.copy(source, out)

    def shift(self):
        by = self.dice.choice([1, 2])
        return lambda graph, out, source, *_: graph.copy(source[by:], out[:-by])

    def fill(self):
        return lambda graph, out, *_: graph.fill(out[: self.shape[-1] // 2], 7)

    def graph(self, gpu, seed):
        dice, numbers = self.dice, np.random.default_rng(seed)
        graph = gpu.graph()
        graph.module(source=self.source)
        start = numbers.integers(0, 2**16, (len(ARRAYS), *self.shape[::-1])).astype(self.dtype)
        arrays = [graph.data(name, values=start[at]) for at, name in enumerate(ARRAYS)]
        p = graph.param("p", 5, dtype="i32")
        steps = dice.choice(
            [[1] * self.passes, range(self.passes), numbers.permutation(self.passes)]
        )
        # Each task reads what the one before it wrote, and so many arrays take turns.
        turns, tasks = dice.choice([2, 2, 3]), 0

        def add_period(step):
            nonlocal tasks
            for add in self.period:
                tasks += 1
                add(graph, arrays[tasks % turns], arrays[(tasks - 1) % turns], arrays[-1], step, p)

        loop = dice.choice([None, None, "repeat", "while"])
        with contextlib.ExitStack() as around:
            if loop == "repeat":
                steps = [around.enter_context(graph.repeat(self.passes, index="pass_"))] * turns
            if loop == "while":
                flag = graph.data("more", "i32", fill=1)
                around.enter_context(
                    graph.while_(flag, limit=dice.choice([3, 30]), on_limit="stop")
                )
            for step in steps:
                add_period(int(step) if isinstance(step, np.integer) else step)
        return graph


@pytest.fixture(scope="module")
def specialising(start_module_daemon, backend):
    return start_module_daemon("--specialise", "always", backend=backend)


@pytest.mark.parametrize("seed", range(SEQUENCES))
def test_specialising_changes_no_bit(specialising, seed):
    sequence = Sequence(seed)
    with weft.connect(specialising.address) as gpu:
        graph = sequence.graph(gpu, seed)
        plain = graph.run(outputs=list(ARRAYS), no_pass=["specialise"]).wait()
        for no_pass in ([], [sequence.dice.choice(["reshape", "overlap", "merge", "tile"])]):
            result = graph.run(outputs=list(ARRAYS), no_pass=no_pass).wait()
            for name in ARRAYS:
                np.testing.assert_array_equal(
                    result[name], plain[name], f"{name} of\n{sequence.source}\n{graph}"
                )
    assert "not_specialised" not in specialising.log()
