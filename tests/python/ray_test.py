"""weft.ray on a cluster of three nodes with the CPU back end.

Ray runs only in a network namespace that has nothing but loopback, so this file starts pytest on
itself in one, and the cases that need a cluster are collected only there.
"""

import fcntl
import os
import re
import signal
import socket
import struct
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import ROOT, eventually, is_running

import weft
from weft import _variants

INSIDE = os.environ.get("WEFT_TEST_ISOLATED") == "1"
N = 1 << 15  # Of f64: large enough to be in a node's object store.
# With its own process ids too, nothing that Ray starts can outlive the test.
UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]


def scale():
    graph = weft.Graph()
    x = graph.data("x", "f64", N)
    graph.for_each("x(i) *= a;", x=x.update(), a=graph.param("a", 2.0), over=x)
    graph.output(x)
    return graph


def summing(**start):
    graph = weft.Graph()
    x, total = graph.data("x", "f64", N), graph.data("total", "f64", **start)
    graph.for_each("t.combine(x(i));", x=x.read(), t=total.reduce("sum"), over=x)
    return graph


def combine_here(gpu, graph, name, runs):
    """What Cluster.reduce does, on one daemon."""
    reduction = _variants.Reduction(graph, name)
    combining = reduction.combining(len(runs))
    reduction.from_identity._connection = combining._connection = gpu
    parts = [reduction.from_identity.run(run, outputs=[name]).wait()[name] for run in runs]
    inputs = {f"part{at}": part.reshape(-1) for at, part in enumerate(parts)}
    return combining.run(inputs=inputs, outputs=["part0"]).wait()["part0"].tolist()


class TestWithoutRay:
    __test__ = not INSIDE

    def test_only_an_array_that_the_graph_changes_is_copied(self):
        child = weft.Graph()
        child.copy(child.data("a", "f64", (2, 2)), to=child.data("b", "f64", (2, 2)))
        graph = weft.Graph()
        data = {name: graph.data(name, "f64", (2, 2)) for name in "abcdefgh"}
        graph.call("trsm", a=data["a"], b=data["b"])
        graph.graph(child, bind={"a": data["c"], "b": data["d"]})
        with graph.repeat(2):
            graph.kernel("k", [(data["e"].read(), (data["f"].update(),))], grid=1, block=1)
        graph.fill(data["h"][0], 1)
        graph.for_each("", S=graph.bundle("S", m=[1]).update())
        bound = _variants.for_arrays(graph, [*data, "S.m"], [])[1]
        assert [name for name in bound if bound[name] != name] == ["S.m", "b", "d", "f", "h"]

    def test_a_childs_own_operator_combines_tiles_in_order(self, gpu):
        child = weft.Graph()
        last = child.operator("last", identity="0", combine="b != 0 ? b : a")
        t = child.data("t", "i64", 2)
        with child.repeat(child.param("passes", 1)):
            child.for_each("t.combine(v % 2, v);", t=t.reduce(last), v=child.param("v", 0))
        graph = weft.Graph()
        total = graph.data("total", "i64", 4, tile=2, fill=9)
        params = {name: graph.param(name, 1) for name in ("v", "passes")}
        graph.graph(child, bind={t: total.tile(1)}, params=params)
        runs = [{"v": 4}, {"v": 3}, {"v": 2}, {"v": 7, "passes": 0}]
        assert combine_here(gpu, graph, "total", runs) == [0, 0, 2, 3]

    def test_an_operator_of_two_kernels_combines(self, gpu):
        graph = weft.Graph()
        graph.module(
            source="""
            __global__ void one(int* t, long long n) { if (threadIdx.x < n) t[threadIdx.x] = 1; }
            __global__ void times(int* a, const int* b, long long n) {
              if (threadIdx.x < n) a[threadIdx.x] *= b[threadIdx.x];
            }
            __global__ void give(int* t, int v) { t[1] = v; }"""
        )
        op = graph.operator("times", init="one", combine="times")
        arguments = [graph.data("t", "i32", 2).reduce(op), graph.param("v", dtype="i32")]
        graph.kernel("give", arguments, grid=1, block=1)
        assert combine_here(gpu, graph, "t", [{"v": 2}, {"v": 3}, {"v": 7}]) == [1, 42]

    @pytest.mark.parametrize(
        "access", [lambda t: t.read(), lambda t: t.reduce("max"), lambda t: t.reduce(reset=True)]
    )
    def test_data_that_is_more_than_a_reduction_is_refused(self, access):
        graph = summing()
        graph.for_each("", t=access(graph._data["total"]))
        with pytest.raises(weft.InvalidArgument, match="total"):
            _variants.Reduction(graph, "total")

    @pytest.mark.timeout(900)
    def test_the_cluster_cases_pass_in_a_namespace(self, kernel_cache, tmp_path):
        pytest.importorskip("ray")
        if subprocess.call([*UNSHARE, "true"]):
            pytest.skip("needs user namespaces")
        flags = ["-q", "-pno:cacheprovider", "--tb=short", f"--basetemp={tmp_path}/inner"]
        env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        env.update(WEFT_TEST_ISOLATED="1", WEFT_TEST_CACHE=str(kernel_cache))
        env.update(RAY_USAGE_STATS_ENABLED="0")
        # The shell is the namespace's first process, and reaps its orphans.
        command = ["sh", "-c", '"$@"; exit $?', "sh", sys.executable, "-B", "-m", "pytest", *flags]
        done = subprocess.run(
            [*UNSHARE, *command, __file__], env=env, cwd=ROOT, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout[-12000:] + done.stderr[-3000:]


@pytest.fixture(scope="module")
def nodes():
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
    set_interface_flags, up = 0x8914, 1
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, set_interface_flags, struct.pack("16sH22x", b"lo", up))

    import ray
    from ray.cluster_utils import Cluster

    import weft.ray  # noqa: F401

    machines = Cluster()
    options = {"num_cpus": 0, "object_store_memory": 80 << 20, "include_dashboard": False}
    # Ray only counts GPUs, so nodes can claim one that they don't have.
    for _ in range(3):
        machines.add_node(num_gpus=1, **options)
    ray.init(address=machines.address, log_to_driver=False)
    yield machines
    ray.shutdown()
    machines.shutdown()


@pytest.fixture(scope="module")
def cluster(nodes):
    with weft.ray.Cluster(devices="cpu", slots=2) as made:
        yield made


def total(cluster, count):
    return sum(getattr(status, count) for status in cluster.status().values())


def daemon_pids():
    def is_daemon(pid):
        try:
            with open(f"/proc/{pid}/comm") as name:
                return name.read() == "weftd\n" and is_running(int(pid))
        except OSError:
            return False

    return [int(pid) for pid in os.listdir("/proc") if pid.isdigit() and is_daemon(pid)]


class TestOnThreeNodes:
    __test__ = INSIDE

    def test_a_sweep_of_a_parameter_uses_a_daemon_on_each_node(self, cluster):
        values = np.arange(N)
        results = cluster.map(scale(), [{"x": values, "a": a} for a in range(9)])
        assert [result["x"].numpy()[1] for result in results] == list(range(9))
        assert [status.runs > 0 for status in cluster.status().values()] == [True] * 3
        assert len(daemon_pids()) == 3
        for pid in daemon_pids():  # Ray hides the GPUs from an actor that asks for none.
            with open(f"/proc/{pid}/environ") as variables:
                assert "CUDA_VISIBLE_DEVICES=" not in variables.read().split("\0")

    def test_work_goes_to_resident_arrays_which_never_change(self, cluster):
        import ray

        def made(array):  # One at a time, so that no node is ever too busy for its own.
            ray.wait([array.ref], fetch_local=False)
            return array

        def doubled(array):
            return made(cluster.map(scale(), [{"x": array}])[0]["x"])

        before = total(cluster, "uploads")
        shards = list(map(made, cluster.generate(lambda v: np.full(N, float(v)), [1, 2, 3])))
        arrays = [doubled(doubled(doubled(shard))) for shard in shards] + [doubled(shards[2])]
        assert [array.numpy()[-1] for array in arrays] == [8, 16, 24, 6]
        assert total(cluster, "uploads") - before == 3

    def test_arrays_from_different_nodes_meet_in_one_run(self, cluster):
        graph = weft.Graph()
        parts = {name: graph.data(name, "f64", N) for name in "abc"}
        y, first = graph.data("y", "f64", N, fill=1000), graph.data("first", "f64", 1)
        reads = {name: part.read() for name, part in parts.items()}
        graph.for_each("y(i) += 100 * a(i) + 10 * b(i) + c(i);", y=y.update(), over=y, **reads)
        graph.copy(y[0], to=first)
        shards = cluster.scatter(np.full(N, v) for v in (1, 2, 3))
        (result,) = cluster.map(graph, [dict(zip(parts.values(), shards, strict=True))], [y, first])
        assert_array_equal(result["y"].numpy(), np.full(N, 1123))
        assert result["first"].numpy().tolist() == [1123]

    def test_a_reduction_counts_its_first_value_once_and_keeps_the_order(self, cluster):
        graph = weft.Graph()
        # The digits of `a`, then those of `b`.
        graph.module(
            source="__device__ long long shift(long long b) { return b ? 2 * shift(b / 2) : 1; }"
        )
        join = graph.operator("join", identity="0", combine="a * shift(b) + b")
        bits = graph.data("bits", "i64", fill=5)
        graph.for_each("t.combine(v);", t=bits.reduce(join), v=graph.param("v", dtype="i64"))
        values = [1 + at * at % 3 for at in range(19)]
        joined = cluster.reduce(graph, [{"v": v} for v in values], into=bits).numpy()
        assert f"{joined:b}" == "".join(f"{v:b}" for v in [5, *values])

    def test_a_runs_error_keeps_its_kind_and_its_line(self, cluster):
        graph = weft.Graph()
        graph.call("potrf", a=graph.data("a", values=[[-1.0]]))
        with pytest.raises(weft.JobFailed, match="ray_test.py.*not positive definite"):
            cluster.map(graph, [{}], ["a"])[0]["a"].numpy()
        with pytest.raises(weft.InvalidArgument, match='named "b"'):
            cluster.map(graph, [{"b": 1}], ["a"])
        with pytest.raises(weft.Unavailable, match='resource "TPU"'):
            weft.ray.Cluster(resource="TPU")

    def test_killed_daemons_are_replaced(self, cluster):
        (doubled,) = cluster.map(scale(), [{"x": np.ones(N)}])
        doubled["x"].numpy()
        for pid in daemon_pids():
            os.kill(pid, signal.SIGKILL)
        results = cluster.map(scale(), [doubled, *[{"x": np.ones(N)}] * 6])
        assert [result["x"].numpy()[0] for result in results] == [4] + [2] * 6

    def test_a_node_that_ends_in_mid_run_has_its_work_done_again(self, cluster, nodes):
        import ray

        shards = cluster.generate(lambda v: np.full(N, float(v)), range(6))
        doubled = cluster.map(scale(), [{"x": shard} for shard in shards])
        ray.wait([each["x"].ref for each in doubled], num_returns=6, fetch_local=False)
        del shards
        held = summing(fill=0.5)
        held.await_("go")
        result = cluster.reduce(held, doubled, into="total")

        daemons = {node: weft.connect(s.address) for node, s in cluster.status().items()}

        def waiting(node):
            return [job for job in daemons[node].list_jobs() if job.state == weft.v1.WAITING]

        victim = eventually(
            lambda: next((n for n in nodes.worker_nodes if waiting(n.node_id)), None), 120
        )
        daemons.pop(victim.node_id).close()
        nodes.remove_node(victim, allow_graceful=False)
        while not ray.wait([result.ref], timeout=0.2)[0]:
            for node, daemon in daemons.items():
                for _ in waiting(node):
                    daemon.signal("go")
        assert result.numpy() == 0.5 + 2 * N * sum(range(6))
        eventually(lambda: len(cluster.status()) == 2)

    def test_closing_ends_the_daemons(self, cluster):
        cluster.close()
        eventually(lambda: not daemon_pids())

    def test_it_attaches_to_a_daemon_and_keeps_within_bounds(self, nodes, start_daemon):
        daemon = start_daemon()
        with weft.ray.Cluster(attach=daemon.address, resident_bytes=8 * N) as attached:
            for result in attached.map(scale(), [{"x": np.ones(N)}] * 6):
                assert result["x"].numpy()[0] == 2
            assert {status.resident_bytes for status in attached.status().values()} == {8 * N}
            assert daemon_pids() == [daemon.pid]
        eventually(lambda: daemon.stub().status().data == 0)

    def test_a_run_uses_the_gpu_that_ray_gives_it(self, nodes, start_daemon):
        daemon = start_daemon(devices=2)
        node = nodes.add_node(num_cpus=0, num_gpus=2, object_store_memory=80 << 20)

        import ray

        @ray.remote(num_cpus=0, num_gpus=1)
        class Holder:
            def gpus(self):
                return ray.get_gpu_ids()

        # Other work takes every GPU but the second of the new node.
        holders = [Holder.remote() for _ in range(int(ray.cluster_resources()["GPU"]))]
        given = ray.get([holder.gpus.remote() for holder in holders], timeout=120)
        ray.kill(holders[[int(gpu) for (gpu,) in given].index(1)])
        with weft.ray.Cluster(attach=daemon.address) as attached:
            for result in attached.map(scale(), [{"x": np.ones(N)}] * 3):
                assert result["x"].numpy()[0] == 2
        usage = daemon.stub().ListUsage(weft.v1.ListUsageRequest(keys=["DEVICE"]))
        assert [(row.place, row.jobs) for row in usage.rows if row.jobs] == [("device:1", 3)]
        for holder in holders:
            ray.kill(holder)
        nodes.remove_node(node)

    def test_the_code_in_the_docs_runs(self, nodes, capsys):
        page = (ROOT / "docs/users/scaling.md").read_text()
        code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
        exec(code.replace("ray.init()", ""), {})
        promised = re.findall(r"# prints (.*)", code)
        assert promised and capsys.readouterr().out.splitlines() == promised
