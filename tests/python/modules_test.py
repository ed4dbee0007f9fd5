"""Module files as people keep them, through a job file and through Python."""

import json

import numpy as np
import pytest
from support import run_program

KERNEL = b"__global__ void k(int* x) { *x = VALUE; }\n"


def through_python(gpu, daemon, file):
    x = gpu.zeros(1, "i4")
    graph = gpu.graph()
    graph.module(file)
    graph.kernel("k", args=[x.update()], grid=1, block=1)
    graph.run().wait()
    return x.item()


def through_a_job_file(gpu, daemon, file):
    job = file.with_name("job.json")
    task = {"kernel": "k", "grid": 1, "block": 1, "args": [{"write": "x"}]}
    data = {"x": {"dtype": "i32"}}
    job.write_text(
        json.dumps({"modules": [file.name], "data": data, "tasks": [task], "outputs": ["x"]})
    )
    run = run_program("weft", "run", job, "--server", daemon.address, "--out", file.parent)
    assert run.code == 0, run.stderr
    return np.load(file.with_name("x.npy")).item()


@pytest.fixture(params=[through_python, through_a_job_file])
def value_of(request, gpu, daemon, tmp_path):
    """Writes the files, and returns what the kernel of main.cu gives."""

    def run(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(content)
        return request.param(gpu, daemon, tmp_path / "main.cu")

    return run


@pytest.mark.parametrize(
    ("encoding", "comment"), [("latin-1", "Größe"), ("gbk", "矩阵大小"), ("koi8-r", "размер")]
)
def test_comments_may_have_any_encoding(value_of, encoding, comment):
    header = f"/* {comment} */\r\n#define VALUE 3 // {comment}\r\n".encode(encoding)
    assert value_of({"main.cu": b'#include "v.h"\n' + KERNEL, "v.h": header}) == 3


def test_a_literal_keeps_its_bytes(value_of):
    value = b"#define VALUE 1000 * sizeof(\"\xe91\") + (unsigned char)'\xe9'\n"
    assert value_of({"main.cu": value + KERNEL}) == 3233


def test_an_include_finds_the_file_that_a_compiler_would(value_of):
    files = {
        "main.cu": b'#include "sub/gain.h"\n#include "config.h"\n#include "sub/config.h"\n'
        b'#include "math.h"\n' + KERNEL,
        "sub/gain.h": b'#include "../config.h"\n#include <math.h>\n',
        "config.h": b"#ifndef VALUE\n#define VALUE 2\n#endif\n",
        "sub/config.h": b"#ifndef VALUE\n#define VALUE 100\n#endif\n",
        "math.h": b"#ifdef SEEN\n#error This is not the system's.\n#endif\n#define SEEN\n",
    }
    assert value_of(files) == 2


def test_a_whole_program_runs_without_its_host_code(value_of):
    program = b"""
    #include <stdio.h>
    #include <vector>
    #define VALUE 7
    %s
    int main() {
      int* x;
      cudaMalloc(&x, 4);
      k<<<1, 1>>>(x);
      return cudaDeviceSynchronize();
    }"""
    assert value_of({"main.cu": program % KERNEL}) == 7
