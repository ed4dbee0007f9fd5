"""Stops a daemon under seeded random jobs, again and again. Each must end as if it never had.

WEFT_RESTARTS and WEFT_RESTART_SEED choose the run.
"""

import os
import random
import signal
import time

import numpy as np
from support import eventually

import weft
from weft import v1

RESTARTS = int(os.environ.get("WEFT_RESTARTS", "200"))
SEED = int(os.environ.get("WEFT_RESTART_SEED", "1"))
SIZE = 1 << 14
PASSES = 60
# Each pass waits for about this many multiplications, one after another.
DELAY = {"cpu": 3_000_000, "cuda": 1_000_000}
# With the second, a job's data doesn't fit a device, so it is planned in another way.
DEVICE_MEMORY = {"cpu": ["1GiB", "1GiB", "640KiB"], "cuda": ["1GiB"]}


class Program:
    """Every value depends on each earlier step, so a step that is lost or repeated shows."""

    def __init__(self, gpu, seed, prefix, backend):
        self.gpu = gpu
        self.dice = dice = random.Random(seed)
        self.graph = graph = gpu.graph()
        self.atomic = dice.random() < 0.25
        values = np.random.default_rng(seed).integers(0, 1000, (4, SIZE), dtype="uint64")
        self.named = [
            gpu.array(values[0], name=prefix + "a"),
            gpu.array(values[1], tile=SIZE // 2, name=prefix + "tiled"),
        ]
        own = [graph.data(name, "u64", SIZE, fill=dice.randrange(9)) for name in "uvw"]
        self.inputs = {own[2]: values[2]}
        self.arrays = [self.named[0], gpu.array(values[3]), *own]
        self.total = graph.data("total", "u64", fill=0)
        self.spun = graph.data("spun", "u64", fill=1)
        self.indices, self.names = [], 0

        self.add_tasks(dice.randint(0, 3), depth=1)
        with graph.repeat(graph.param("passes", PASSES) if dice.random() < 0.5 else PASSES) as step:
            self.indices.append(step)
            self.add_tasks(dice.randint(1, 3), depth=1)
            graph.for_each(
                f"for (int k = 0; k < {DELAY[backend]}; ++k) s = s * s + k;", s=self.spun.update()
            )
            self.add_tasks(dice.randint(1, 3), depth=1)
            self.indices.pop()
        self.add_tasks(dice.randint(0, 3), depth=1)
        graph.output(*own, self.total, self.spun)

    def fresh(self, *layout, **options):
        self.names += 1
        return self.graph.data(f"t{self.names}", *layout, **options)

    def mix(self, target, source, **options):
        self.graph.for_each(
            "y(i) = y(i) * 3 + x(i) + k;",
            y=target.update(), x=source.read(), over=target,
            k=self.dice.choice(self.indices) if self.indices else 1, **options,
        )  # fmt: skip

    def add_tasks(self, count, depth):
        graph, dice = self.graph, self.dice
        for _ in range(count):
            a, b = dice.sample(self.arrays, 2)
            kind = dice.choice(
                ["mix", "mix", "host", "temporary", "sum", "tile", "emit", "save", "child"]
                + ["repeat", "while", "if"] * (depth < 3)
            )
            if kind == "temporary":
                temporary = self.fresh("u64", SIZE)
                graph.copy(b, to=temporary)
                self.add_tasks(dice.randint(0, 1), depth + 1)
                self.mix(a, temporary)
            elif kind == "sum":
                graph.for_each("t.combine(x(i));", t=self.total.reduce("sum"), x=a.read(), over=a)
            elif kind == "tile":
                self.mix(self.named[1].tile(dice.randrange(2)), a)
            elif kind == "emit":
                graph.emit(self.total if dice.random() < 0.7 else self.named[1])
            elif kind == "save" and not self.atomic and depth == 1:
                graph.save(dice.choice(self.named))
            elif kind == "child":
                self.add_child(a)
            elif kind in ("repeat", "while", "if"):
                self.add_control(kind, depth)
            else:
                self.mix(a, b, **({"place": "host"} if kind == "host" else {}))

    def add_child(self, target):
        child = self.gpu.graph()
        x, own = child.data("x", "u64", SIZE), child.data("own", "u64", SIZE, fill=5)
        with child.repeat(2):
            child.for_each("o(i) += x(i); x(i) ^= o(i) / 3;", o=own.update(), x=x.update(), over=x)
        self.graph.graph(child, bind={"x": target})

    def add_control(self, kind, depth):
        graph, count = self.graph, self.dice.randint(1, 3)
        if kind == "repeat":
            with graph.repeat(self.dice.randint(0, 4)) as index:
                self.indices.append(index)
                self.add_tasks(count, depth + 1)
                self.indices.pop()
            return
        flag = self.fresh("u64")
        graph.for_each("f = s / 7 % 3;", f=flag.write(), s=self.spun.read())
        if kind == "while":
            with graph.while_(flag):
                self.add_tasks(count, depth + 1)
                graph.for_each("f -= 1;", f=flag.update())
            return
        with graph.if_(flag):
            self.add_tasks(count, depth + 1)
        with graph.else_():
            self.add_tasks(1, depth + 1)

    def start(self):
        return self.graph.run(inputs=self.inputs, detached=True, atomic=self.atomic).id


def start_job(daemon, seed, prefix, backend):
    """Its client goes at once, so its session's array is left to the job alone."""
    with weft.connect(daemon.address) as gpu:
        return Program(gpu, seed, prefix, backend).start()


def answer(stub, job, prefix):
    outcome = stub.watch(job).ok()
    assert [event.sequence for event in outcome.events] == list(range(1, len(outcome.events) + 1))
    values = [*outcome.outputs.items(), *outcome.emits]
    values += [(name, stub.get(prefix + name)) for name in ("a", "tiled")]
    return [(name.removeprefix(prefix), value.tobytes()) for name, value in values]


def test_jobs_end_with_the_uninterrupted_answer_however_often_the_daemon_restarts(
    start_daemon, tmp_path, backend
):
    dice = random.Random(SEED)
    daemon = start_daemon("--device-memory", "1GiB", state_dir=tmp_path, backend=backend, devices=2)
    restarts = 0
    while restarts < RESTARTS:
        seed = dice.getrandbits(32)
        stub = daemon.stub()
        expected = answer(stub, start_job(daemon, seed, "whole_", backend), "whole_")
        job = start_job(daemon, seed, "cut_", backend)
        for _ in range(10):
            eventually(lambda: stub.job(job).state != v1.QUEUED)  # noqa: B023
            time.sleep(dice.uniform(0, 0.06))
            if dice.random() < 0.3:
                stub.SuspendJob(v1.SuspendJobRequest(id=job))
                stub.ResumeJob(v1.ResumeJobRequest(id=job))
            if stub.job(job).state == v1.SUCCEEDED:
                break
            assert daemon.stop(dice.choice([signal.SIGTERM, signal.SIGINT])) == 0, daemon.log()
            daemon.flags[1] = dice.choice(DEVICE_MEMORY[backend])
            daemon.start()
            stub = daemon.stub()
            restarts += stub.job(job).state != v1.SUCCEEDED
        assert answer(stub, job, "cut_") == expected, f"program {seed}"
