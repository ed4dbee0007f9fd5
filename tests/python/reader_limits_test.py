"""Input past a reader's limit is refused with little work: the kernel caps memory and CPU time."""

import os
import resource
import struct

import pytest
from support import run_program

pytestmark = pytest.mark.unsanitized  # A sanitizer can't start under the cap on memory.

MEMORY = 512 << 20
CPU_SECONDS = 2  # A refusal takes under one; the rest is for slower machines.
SPARSE = "%%MatrixMarket matrix coordinate real general\n"
CSR = "data: {S: {file: m.mtx, format: csr}}"
NPY = "data: {x: {file: x.npy}}"


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))


def capped(directory, files, *words):
    """A file is text, bytes, or its start and its size, with a hole between."""
    for name, content in files.items():
        start, size = content if isinstance(content, tuple) else (content, None)
        (directory / name).write_bytes(start.encode() if isinstance(start, str) else start)
        if size:
            os.truncate(directory / name, size)
    return run_program(*words, cwd=directory, preexec_fn=cap)


def npy(shape, descr="'|u1'"):
    header = f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}\n".encode()
    return b"\x93NUMPY\x02\x00" + struct.pack("<I", len(header)) + header


def loops(*ranges, task="{signal: e}"):
    for depth, passes in reversed(list(enumerate(ranges))):
        task = f"{{for: v{depth}, range: {passes}, tasks: [{task}]}}"
    return f"tasks: [{task}]"


def doubling(first, levels):
    return f"a0: &a0 {first}\n" + "".join(
        f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(levels)
    )


def graphs(count, uses):
    files = {f"g{n}.yaml": "tasks:" + f"\n- graph: g{n + 1}.yaml" * uses for n in range(count)}
    return lambda: {"job.yaml": "tasks: [graph: g0.yaml]", f"g{count}.yaml": loops(1000), **files}


# Each is a function, so that only one large text exists at a time.
PAST_A_LIMIT = {
    "a huge file": (lambda: {"job.yaml": ("", 1 << 36)}, "at most 32 MiB"),
    "an endless file": (lambda: "tasks: [graph: /dev/zero]", "isn't UTF-8"),
    "a huge module": (lambda: {"job.yaml": "modules: k.so", "k.so": ("", 1 << 36)}, "128 MiB"),
    "a huge header": (
        lambda: {"job.yaml": "modules: k.cu", "k.cu": '#include "k.h"', "k.h": ("", 1 << 36)},
        "128 MiB",
    ),
    "brackets": (lambda: "[" * 30_000_000, "nest more than 200"),
    "braces": (lambda: "{a: " * 7_000_000, "nest more than 200"),
    "dashes": (lambda: "- " * 15_000_000, "nest more than 200"),
    "aliases of lists": (lambda: doubling("[1]", 60), "aliases expand"),
    "aliases of long text": (lambda: doubling("1+" * 100_000 + "1", 12), "aliases expand"),
    "parentheses": (lambda: f"sizes: {{n: {'(' * 1_000_000}}}", "64 levels"),
    "minus signs": (lambda: f"sizes: {{n: {'-' * 1_000_000}1}}", "64 levels"),
    "a chain of sizes": (
        lambda: "sizes:" + "".join(f"\n  s{n}: s{n + 1}" for n in range(10_000)),
        "depend on later ones",
    ),
    "a long name": (lambda: f"sizes: {{{'n' * 257}: 1}}", "more than 256"),
    "one loop": (lambda: loops(2**62), "4000000 tasks"),
    "nested loops": (lambda: loops(200, 200, 200), "4000000 tasks"),
    "many small loops": (lambda: loops(*[2] * 60), "more than 4000000"),
    "a triangle": (lambda: loops(5000, "v0"), "more than 4000000"),
    "a pyramid": (lambda: loops(400, "v0", "v1"), "more than 4000000"),
    "loops around a repeat": (
        lambda: loops(3000, task="{repeat: 1, " + loops(3000).replace("v0", "w") + "}"),
        "4000000 tasks",
    ),
    "loops that make nothing": (lambda: loops(10**9, "[v0, v0]"), "passes"),
    "a long range": (lambda: loops(10**6, "v0" + "*0" * 10_000 + "*1" * 10**5), "passes"),
    "long tasks": (lambda: loops(10**6, task=f"{{signal: {'e' * 250}}}"), "240 MiB"),
    "a loop of children": (
        lambda: {"job.yaml": loops(3000, task="{graph: c.yaml}"), "c.yaml": loops(3000)},
        "4000000 tasks",
    ),
    "children that double": (graphs(13, uses=2), "4000000 tasks"),
    "deep children": (graphs(20, uses=1), "nest more than 16"),
    "children that all differ": (
        lambda: {
            "job.yaml": loops(10**6, task="{graph: c.yaml, sizes: {m: v0}}"),
            "c.yaml": "sizes: {m: 0}",
        },
        "different sets of sizes",
    ),
    "a shape": (lambda: "data: {x: {dtype: f32, shape: [1e10, 1e10]}}", "2^63"),
    "a product": (lambda: "sizes: {n: 4294967296 * 4294967296}", "passes 64 bits"),
    "large zeros": (
        lambda: f"data: {{x: {{dtype: {{struct: S, bytes: 1e6}}, values: {[0] * 10_000}}}}}",
        "240 MiB",
    ),
    "an npy shape": (lambda: {"job.yaml": NPY, "x.npy": npy((2**40, 2**40))}, "damaged"),
    "an npy claim": (lambda: {"job.yaml": NPY, "x.npy": npy((2**60,))}, "truncated"),
    "an npy past memory": (
        lambda: {"job.yaml": NPY, "x.npy": (npy((2**43,)), 2**43 + len(npy((2**43,))))},
        "this machine's memory",
    ),
    "a long npy header": (lambda: {"job.yaml": NPY, "x.npy": npy("(" * 10**6)}, "128 KiB"),
    "a deep npy header": (lambda: {"job.yaml": NPY, "x.npy": npy("(" * 10**5)}, "damaged"),
    "an npy record": (
        lambda: {"job.yaml": NPY, "x.npy": npy((1,), "[('a', '<f8', (4294967296,))]")},
        "no type",
    ),
    "claimed entries": (lambda: {"job.yaml": CSR, "m.mtx": SPARSE + "9 9 2000000000"}, "truncated"),
    "claimed rows": (lambda: {"job.yaml": CSR, "m.mtx": SPARSE + "2000000000 1 0"}, "too many"),
    "rows past i32": (lambda: {"job.yaml": CSR, "m.mtx": SPARSE + "3000000000 1 0"}, "too large"),
    "a long matrix line": (
        lambda: {"job.yaml": CSR, "m.mtx": SPARSE + "1 1 1\n" + "1 " * 20_000_000},
        "m.mtx:3: expected a row",
    ),
    "an endless matrix": (lambda: CSR.replace("m.mtx", "/dev/zero"), "isn't UTF-8"),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_a_job_past_a_limit_is_refused(case, tmp_path):
    make, fault = PAST_A_LIMIT[case]
    files = made if isinstance(made := make(), dict) else {"job.yaml": made}
    run = capped(tmp_path, files, "weft", "validate", "--offline", "job.yaml")
    for name in files:
        (tmp_path / name).unlink()
    assert run.code == 2
    assert fault in run.stderr


def test_unbalanced_brackets_in_text_and_headers_that_include_each_other_are_no_fault(tmp_path):
    files = {
        "job.yaml": f"# {'[' * 20_000}\nmodules: [k.cu, {{source: '// {'{' * 20_000}'}}]",
        "k.cu": '#include "h0.h"',
        **{f"h{n}.h": f'#include "h{(n + 1) % 1000}.h"\n' * 2 for n in range(1000)},
    }
    capped(tmp_path, files, "weft", "validate", "--offline", "job.yaml").ok()


CONFIGS = {
    "huge": (("", 1 << 36), "at most 1 MiB"),
    "deep": ("[" * 1_000_000, "nest"),
    "aliases of lists": (doubling("[1]", 60), "aliases expand to more than 4 MiB"),
    "aliases of long text": (f"admins: {{users: [&a {'a' * 500_000}{', *a' * 100_000}]}}", "4 MiB"),
}


@pytest.mark.parametrize("case", CONFIGS)
def test_a_config_past_a_limit_is_refused(case, tmp_path):
    text, fault = CONFIGS[case]
    run = capped(tmp_path, {"c.yaml": text}, "weftd", "--config", "c.yaml", "--check-config")
    assert run.code == 2
    assert fault in run.stderr
