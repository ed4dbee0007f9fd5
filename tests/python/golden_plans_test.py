"""The examples' plans, as `weft explain` prints them, equal those in testdata/plans.

After a change that is meant to alter a plan, run this with WEFT_RECORD_PLANS=1, and read the diff.
"""

import os

import pytest
from support import ROOT

GOLDEN = ROOT / "tests/python/testdata/plans"
# distinct.yaml needs a library that only nvcc can build.
EXAMPLES = sorted(path.stem for path in ROOT.glob("examples/*.yaml") if path.stem != "distinct")
SMALLER = {"big_product": ["--param", "n=300"]}


@pytest.fixture(scope="module", params=[1, 3], ids=["one", "three"])
def machine(request, start_module_daemon):
    return request.param, start_module_daemon("--device-memory", "1GiB", devices=request.param)


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_plan_is_the_recorded_one(machine, example):
    count, daemon = machine
    flags = SMALLER.get(example, [])
    run = daemon.weft("explain", f"examples/{example}.yaml", *flags, cwd=ROOT)
    assert run.code == 0 or (count == 1 and "but the daemon has 1 device" in run.stderr)
    golden = GOLDEN / f"{example}-{count}.txt"
    if os.environ.get("WEFT_RECORD_PLANS"):
        golden.write_text(run.stdout + run.stderr)
    assert run.stdout + run.stderr == golden.read_text()
