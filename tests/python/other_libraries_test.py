"""Other libraries' arrays, and generated stubs beside the package."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from support import ROOT

import weft


@pytest.mark.parametrize("form", ["csr", "coo", "dia"])
@pytest.mark.parametrize("name", ["", "matrix"])
def test_a_scipy_matrix_goes_to_spmv_and_to_a_body(gpu, form, name):
    sparse = pytest.importorskip("scipy.sparse")
    matrix = sparse.coo_array(([1.0, 2, 3, 4], ([2, 0, 2, 1], [3, 1, 3, 0])), (3, 4))
    a, graph = gpu.array(matrix.asformat(form), "f32", name=name), gpu.graph()
    y = graph.data("y", "f32", a.shape[0])
    graph.call("spmv", a=a, x=gpu.array(np.float32([1, 10, 100, 1000])), y=y)
    graph.for_each("y(i) += S.column(S.row_start(i));", S=a, over=y)
    assert graph.run(outputs=y).wait()[y].tolist() == [21, 4, 4003]
    assert a["value"].numpy().tolist() == [2, 4, 4]


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["torch", "cupy", "jax"])
@pytest.mark.parametrize("side", [3, 1500])
def test_an_array_on_the_device(start_daemon, monkeypatch, library, side):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    module = pytest.importorskip(library)
    values = np.arange(side * (side + 1), dtype="f4").reshape(side, -1)
    theirs = {
        "torch": lambda: module.tensor(values, device="cuda", requires_grad=True),
        "cupy": lambda: module.asarray(values),
        "jax": lambda: module.device_put(values),
    }[library]()
    with weft.connect(start_daemon(backend="cuda").address) as gpu:
        np.testing.assert_array_equal(gpu.array(theirs + 1), values + 1, strict=True)
        np.testing.assert_array_equal(
            gpu.array(theirs.T[:: -1 if library != "torch" else 1]),
            values.T[:: -1 if library != "torch" else 1],
        )
        np.testing.assert_array_equal(gpu.array(theirs, "f64"), values.astype("f8"), strict=True)
        if library == "torch":
            narrow = gpu.array(theirs[:1, :3].bfloat16())
            assert (narrow.element.name, narrow.numpy().tolist()) == ("bf16", [[0, 1, 2]])


def test_an_error_has_the_programs_name_for_an_array(cpu):
    # Arrays that earlier tests made on other daemons may have the same numbers.
    weft._origins._origins.clear()
    pressure = cpu.zeros((2, 3), "f32")
    others = [cpu.empty(3, "f32")]
    graph = cpu.graph()
    graph.call("sort", keys=pressure)
    with pytest.raises(weft.InvalidArgument, match='"pressure"'):
        graph.run().wait()
    with pytest.raises(weft.Error, match=r"made at other_libraries_test.py:\d+"):
        others[0].numpy()


@pytest.mark.skipif(shutil.which("protoc") is None, reason="needs protoc")
def test_generated_stubs_are_imported_beside_the_package(tmp_path):
    files = sorted((ROOT / "proto/weft/v1").glob("*.proto"))
    subprocess.run(["protoc", f"-I{ROOT}/proto", f"--python_out={tmp_path}", *files], check=True)
    code = "import weft.v1.graph_pb2 as own, weft; own.Graph.FromString(bytes(weft.Graph()))"
    path = {"PYTHONPATH": str(ROOT / "client/python")}
    subprocess.run([sys.executable, "-Bc", code], cwd=tmp_path, env=os.environ | path, check=True)
