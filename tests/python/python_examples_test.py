"""The examples in Python, which check their own answers."""

import os
import subprocess
import sys

import pytest
from support import ROOT

NEEDS = {
    "dlpack": "torch cupy",
    "triton_softmax": "triton",
    "numba_kernel": "numba.cuda",
    "cupy_kernel": "cupy",
}


@pytest.mark.parametrize("example", sorted(path.stem for path in ROOT.glob("examples/python/*.py")))
def test_an_example_gets_its_answer(example, backend):
    if example in NEEDS and backend == "cpu":
        pytest.skip("the other library needs a GPU")
    for library in NEEDS.get(example, "").split():
        pytest.importorskip(library)
    env = {}
    if backend == "cpu":
        env["CUDA_VISIBLE_DEVICES"] = ""
    done = subprocess.run(
        [sys.executable, "-B", ROOT / f"examples/python/{example}.py"],
        env=os.environ | env,
        capture_output=True,
        text=True,
    )
    assert done.stdout.strip() == ("3 5 7 9" if example == "dlpack" else "ok"), done.stderr
