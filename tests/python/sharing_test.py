"""Tenants take turns. These tests look at order and progress; bench/tenancy.py looks at time."""

import os
import signal
import statistics
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
from support import ROOT, Outcome, eventually

from weft import v1

CONFIG = f"""
    admins: {{users: [{os.getuid()}]}}
    tenants:
      ada: {{weight: 1}}
      bob: {{weight: 1}}
      heavy: {{weight: 4}}
      urgent: {{priority: urgent}}
      low: {{priority: low}}
"""
FACTOR = 1664525
ROUNDS = 100_000  # About 0.2 ms on either back end.
MODULE = {
    "source": f"""
    __global__ void churn(unsigned* x, long long rounds, long long term) {{
      unsigned value = *x;
      for (long long round = 0; round < rounds; ++round) value = value * {FACTOR}u + 1;
      *x = value + term;
    }}
    __global__ void below(bool* flag, long long* count, long long limit) {{
      *flag = ++*count < limit;
    }}"""
}


def operand(name, access="UPDATE"):
    return {"operand": {"data": {"name": name}, "access": access}}


def number(value):
    if isinstance(value, str):
        return {"parameter": value}
    return {"value": {"dtype": "I64", "value": {"integer": value}}}


def kernel(name, *arguments):
    return {"kernel": {"name": name, "grid": [1], "block": [1], "arguments": arguments}}


def churn(term=0, rounds=ROUNDS, data="x"):
    return kernel("churn", operand(data), number(rounds), number(term))


def churned(terms, rounds=ROUNDS, value=0):
    factor = pow(FACTOR, rounds, (FACTOR - 1) << 32)
    for term in terms:
        value = (value * factor + (factor - 1) // (FACTOR - 1) + term) % 2**32
    return value


def scalar(name, dtype="U32", value=0):
    return {"name": name, "layout": {"dtype": dtype}, "fill": {"integer": value}}


def job(*tasks, data=(), **fields):
    data = data or [scalar("x")]
    return {"modules": [MODULE], "data": data, "tasks": tasks, "outputs": ["x"], **fields}


def repeat(count, *tasks, index=""):
    return {"repeat": {"count": count, "index": index, "tasks": tasks}}


class Lab:
    def __init__(self, daemon):
        self._daemon = daemon
        self._admin = daemon.stub()
        self._stubs = {}

    def __getitem__(self, tenant):
        if tenant not in self._stubs:
            self._stubs[tenant] = self._daemon.stub(self._token(tenant))
            self._stubs[tenant].submit(job(churn())).ok()
        return self._stubs[tenant]

    def _token(self, tenant):
        return self._admin.CreateToken(v1.CreateTokenRequest(tenant=tenant)).secret

    def run_example(self, tenant, name):
        return self._daemon.run_job(ROOT / "examples" / name, token=self._token(tenant))

    def seconds(self):
        # Each is asked for its own, since an admin may be shown earlier figures.
        return {name: stub.status().tenants[0].device_seconds for name, stub in self._stubs.items()}

    def start(self, tenant, graph):
        """Returns the job's id and its stream, once the tenant has had some of a device."""
        stub = self[tenant]
        before = self.seconds()[tenant]
        stream = stub.start(graph)
        job_id = next(stream).events[0].job_id
        eventually(lambda: self.seconds()[tenant] > before)
        return job_id, stream

    @contextmanager
    def busy(self, tenant):
        """Runs an endless loop on the device, and checks that nothing else ended it."""
        job_id, stream = self.start(tenant, job(repeat(2**62, churn())))
        try:
            yield job_id
        finally:
            self[tenant].CancelJob(v1.CancelJobRequest(id=job_id))
        assert Outcome(stream).state == "CANCELLED"


def until_paused(run):
    """A rival that the system held up in its turn owes that time, so one run may have no pause."""
    eventually(lambda: run().stats.pauses > 0)


@pytest.fixture(scope="module")
def lab(start_module_daemon, backend):
    return Lab(start_module_daemon("--device-memory", "2GiB", backend=backend, config=CONFIG))


def test_a_tenant_alone_is_never_paused_or_sliced_and_its_time_is_counted(start_daemon, backend):
    stub = start_daemon(backend=backend).stub()
    graph = stub.register(job(*(churn(term) for term in range(200))))
    runs = [stub.run(graph).ok() for _ in range(3)]

    assert [run.outputs["x"] for run in runs] == [churned(range(200))] * 3
    assert [run.stats.pauses for run in runs] == [0, 0, 0]
    assert [run.stats.graphs_built for run in runs] == [1, 0, 0]
    assert stub.status().tenants[0].device_seconds > 0


def test_a_device_loop_gives_way_to_another_tenant(lab):
    job_id, stream = lab.start("ada", job(repeat(2**62, churn())))
    assert lab["bob"].submit(job(repeat(500, churn(1)))).ok().outputs["x"] == churned([1] * 500)
    with lab.busy("bob"):
        eventually(lambda: "turn" in lab["ada"].job(job_id).waits_for)
    lab["ada"].CancelJob(v1.CancelJobRequest(id=job_id))

    assert Outcome(stream).stats.pauses > 0


@pytest.mark.parametrize("passes", [[], ["chain"]], ids=["chained", "unchained"])
def test_a_long_graph_is_sliced_and_follows_new_parameters_and_data(lab, passes):
    stub = lab["bob"]
    for name in "pq":
        stub.put(name, np.uint32(0))
    terms = ["term" if i % 7 == 0 else i for i in range(400)]
    graph = stub.register(
        job(
            *map(churn, terms),
            data=[{"name": "x", "stored": {"name": "p"}}],
            parameters=[{"name": "term", "dtype": "I64"}],
        )
    )
    values = {"p": 0, "q": 0}

    def checked_run(term, name):
        run = stub.run(
            graph,
            parameters={"term": v1.Scalar(integer=term)},
            bindings={"x": v1.DataHandle(name=name)},
            disabled_passes=passes,
        )
        given = [term if each == "term" else each for each in terms]
        values[name] = churned(given, value=values[name])
        assert run.ok().outputs["x"] == values[name]
        return run

    with lab.busy("ada"):
        for term, name in enumerate("pqqp"):
            until_paused(partial(checked_run, term, name))


def test_pipelined_jobs_keep_their_order_across_turns(lab):
    stub = lab["bob"]
    stub.put("shared", np.uint32(0))
    data = [{"name": "x", "stored": {"name": "shared"}}]
    graphs = [stub.register(job(*[churn(term)] * 5, data=data)) for term in (1, 2, 3)]
    order = np.random.default_rng(0).integers(3, size=120).tolist()
    with lab.busy("ada"):
        Outcome(stub.Run(iter(v1.RunRequest(graph_id=graphs[i]) for i in order))).ok()

    assert stub.get("shared") == churned(i + 1 for i in order for _ in range(5))


def test_a_loop_with_long_passes_keeps_its_index_flag_and_emits(lab):
    test = kernel("below", operand("more", "WRITE"), operand("count"), number(12))
    body = [*(churn(term) for term in range(59)), {"emit": {"name": "x"}}, test]
    loop = {"while_loop": {"flag": {"name": "more"}, "limit": 99, "index": "pass", "tasks": body}}
    operands = [operand("x")["operand"]]
    body.insert(0, {"for_each": {"body": "x += pass;", "operands": operands}})
    data = [scalar("x"), scalar("count", "I64"), scalar("more", "BOOL", 1)]
    expected = [0]
    for index in range(12):
        expected.append(churned(range(59), value=expected[-1] + index))

    def checked_run():
        run = lab["bob"].submit(job(loop, data=data)).ok()
        assert [int(value) for _, value in run.emits] == expected[1:]
        return run

    with lab.busy("ada"):
        until_paused(checked_run)


@pytest.mark.parametrize("example", ["cholesky.yaml", "conjugate_gradients.yaml"])
def test_library_calls_and_reductions_give_the_same_bits_in_slices(lab, daemon, example):
    whole = daemon.run_job(ROOT / "examples" / example)
    with lab.busy("ada"):
        assert lab.run_example("bob", example).outputs == whole.outputs


def test_time_is_shared_by_weight(lab):
    def heavy_share():
        """The heavy tenant's share of the next half second that the daemon charges to the two."""
        before, used = lab.seconds(), {}

        def charged():
            now = lab.seconds()
            used.update({tenant: now[tenant] - before[tenant] for tenant in ("ada", "heavy")})
            return sum(used.values())

        eventually(lambda: charged() >= 0.5)
        return used["heavy"] / sum(used.values())

    with lab.busy("ada"), lab.busy("heavy"):
        shares = [heavy_share() for _ in range(15)]

    # A turn that overruns skews its own sample and those that repay it, but not the median.
    # Weights of 3 or 5 in place of 4 would give 0.75 or 0.83.
    assert statistics.median(shares) == pytest.approx(4 / (4 + 1), abs=0.025), shares


@pytest.mark.parametrize("favoured", ["heavy", "urgent"])
def test_a_favoured_tenant_overtakes_the_same_work(lab, favoured):
    work = job(repeat(5000, churn(1)))
    graph = lab[favoured].register(work)
    _, stream = lab.start("ada", work)
    later = lab[favoured].run(graph).ok()
    earlier = Outcome(stream).ok()

    assert later.info.finished < earlier.info.finished
    assert earlier.outputs["x"] == churned([1] * 5000)


def test_the_lowest_class_is_not_starved(lab):
    with lab.busy("urgent"), lab.busy("ada"):
        assert lab["low"].submit(job(repeat(20, churn(2)))).ok().outputs["x"] == churned([2] * 20)


def test_a_job_says_that_it_waits_for_a_turn_and_can_be_cancelled_between_slices(lab):
    stub = lab["low"]
    replaced = stub.status().workers_replaced
    with lab.busy("urgent"):
        job_id, stream = lab.start("low", job(*(churn(term, 10 * ROUNDS) for term in range(2000))))
        eventually(lambda: "turn" in stub.job(job_id).waits_for)
        stub.CancelJob(v1.CancelJobRequest(id=job_id))

        assert Outcome(stream).state == "CANCELLED"
    assert stub.status().workers_replaced == replaced


def test_a_worker_that_keeps_its_turn_or_dies_with_it_holds_nobody_up(lab):
    bob = lab["bob"]
    _, stream = lab.start("ada", job(repeat(2**62, churn())))
    worker = lab["ada"].status().worker_pid
    os.kill(worker, signal.SIGSTOP)
    try:
        before = lab.seconds()["ada"]
        bob.submit(job(repeat(200, churn()))).ok()
        assert lab.seconds()["ada"] > before
    finally:
        os.kill(worker, signal.SIGKILL)

    assert Outcome(stream).state == "FAILED"
    for stub in (bob, lab["ada"]):
        stub.submit(job(churn())).ok()
