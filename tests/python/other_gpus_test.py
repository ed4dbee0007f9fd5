"""A driver, a GPU or an NVRTC that lacks something gets a fallback or a clear refusal.

testdata/mock_driver.cc stands in for the driver, or on a GPU in front of it.
"""

import ctypes
import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from float_jobs import ROUNDED, product_and_sum
from support import ROOT, children, eventually, program

import weft

TOOLKIT = Path(os.environ.get("WEFT_CUDA_HOME", "/usr/local/cuda"))
NOT_SUPPORTED = 801


def attribute(name, value):
    header = (TOOLKIT / "include/cuda.h").read_text()
    return f"{re.search(rf'CU_DEVICE_ATTRIBUTE_{name} = ([0-9]+)', header)[1]} {value}"


def build(source, library, *flags):
    library.parent.mkdir(exist_ok=True)
    source = ROOT / "tests/python/testdata" / source
    words = [os.environ.get("WEFT_CXX", "c++"), "-shared", "-fPIC", f"-I{TOOLKIT}/include"]
    subprocess.run([*words, source, "-o", library, *flags], check=True)


@pytest.fixture(scope="module")
def mocks(tmp_path_factory):
    directory = tmp_path_factory.mktemp("mocks")
    gpus = ROOT / "tests/python/testdata/mock_gpus.cc"
    build("mock_driver.cc", directory / "driver/libcuda.so.1", gpus, "-std=c++20", "-ldl")
    # The real NVML would load the mock driver, and crash.
    (directory / "driver/libnvidia-ml.so.1").symlink_to("libcuda.so.1")
    real = next(TOOLKIT.glob("lib*/libnvrtc.so.13"))
    linking = ["-Wl,--no-as-needed", real, f"-Wl,-rpath,{real.parent}"]
    build("mock_nvrtc.cc", directory / "lib/libnvrtc.so.13", *linking)
    return directory


@pytest.fixture
def start(start_daemon, mocks):
    def start(*flags, **settings):
        env = {f"CUDA_MOCK_{name.upper()}": str(value) for name, value in settings.items()}
        paths = [str(mocks / "driver"), os.environ.get("LD_LIBRARY_PATH")]
        env["LD_LIBRARY_PATH"] = ":".join(filter(None, paths))
        if "nvrtc" in settings:
            env["WEFT_CUDA_HOME"] = str(mocks)
        return start_daemon(*flags, devices=None, env=env, cold=True)

    return start


@pytest.fixture
def start_on_gpu(start):
    ctypes.CDLL("libcuda.so.1")
    real = re.search(r"/\S*/libcuda\.so\S*", Path("/proc/self/maps").read_text())[0]

    def start_on_gpu(devices="cuda:0", **settings):
        return start(f"--devices={devices}", "--device-memory=256MiB", real=real, **settings)

    return start_on_gpu


def devices_of(daemon):
    return [device.name for device in daemon.stub().status().devices]


def code_of(daemon):
    """The kinds of compiled file in its cache."""
    files = (daemon.directory / "cache").rglob("*")
    return {file.suffix: file for file in files if file.suffix in (".cubin", ".ptx")}


def chain(blocks):
    """Twelve launches, each of which needs what every block of the one before wrote."""
    n = 64 * blocks
    job = f"""
    modules:
      - source: |
          __global__ void turn(int* y, const int* x) {{
            const int i = blockIdx.x * 64 + threadIdx.x;
            y[i] = x[{n - 1} - i] + 1;
          }}
    data:
      x: {{dtype: i32, values: {list(range(n))}}}
      y: {{like: x}}
    tasks:
      - for: r
        range: 6
        tasks:
          - {{kernel: turn, grid: {blocks}, block: 64, args: [{{write: y}}, {{read: x}}]}}
          - {{kernel: turn, grid: {blocks}, block: 64, args: [{{write: x}}, {{read: y}}]}}
    outputs: [x]
    """
    return job, {"x": list(range(12, n + 12))}


LOOP = """
data:
  n: {dtype: i32, fill: 1}
  more: {dtype: bool, fill: true}
tasks:
  - while: more
    tasks:
      - {for_each: "n *= 3; more = n < 20;", update: [n], write: [more]}
      - emit: n
outputs: [n]
"""


@pytest.mark.parametrize(
    "settings, cause",
    [
        ({"version": 12040}, "is for CUDA 12.4, which is too old.*CUDA 13.0 or later"),
        ({"missing": "cuGraphAddNode"}, "the NVIDIA driver has no cuGraphAddNode"),
        ({"gpus": 70}, "cuda:0 has compute capability 7.0, and Weft needs compute capability 7.5"),
        ({"failing": "cuInit 803"}, "cuInit failed: CUDA error 803"),
        ({"failing": "cuMemGetInfo 214"}, "the GPU failed: CUDA error 214"),
    ],
)
def test_a_driver_or_gpu_that_cannot_serve_is_refused_at_the_start(start, settings, cause):
    with pytest.raises(RuntimeError, match=f"(?s)exited with 2.*{cause}.*--devices cpu"):
        start(**settings)


@pytest.mark.parametrize(
    "name, value, cause",
    [
        ("UNIFIED_ADDRESSING", 0, "has no unified addressing"),
        ("VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED", 0, "has no virtual memory management"),
        ("HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED", 0, "can't export its memory"),
        ("HOST_REGISTER_SUPPORTED", 0, "can't pin host memory"),
        ("CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM", 0, "can't reach host memory"),
        ("COMPUTE_MODE", 3, "is in a compute mode that admits at most one process"),
    ],
)
def test_a_gpu_without_what_has_no_fallback_is_refused_by_name(start, name, value, cause):
    with pytest.raises(RuntimeError, match=f"cuda:0 {cause}"):
        start(attribute=attribute(name, value))


@pytest.mark.parametrize("settings", [{"version": 0}, {"failing": "cuInit 100"}, {"gpus": ""}])
def test_with_a_stub_for_a_driver_or_with_no_gpu_jobs_run_on_the_cpu(start, settings):
    assert devices_of(start(**settings)) == ["cpu"]


@pytest.mark.parametrize("settings", [{"version": 0}, {"failing": "cuInit 100"}, {"gpus": ""}])
def test_a_daemon_that_is_asked_for_gpus_never_serves_on_the_cpu(start, settings):
    with pytest.raises(RuntimeError, match="(?s)exited with 2.*no (NVIDIA driver|GPU)"):
        start("--devices=cuda", "--gpu-wait-seconds=600", **settings)


def test_cuda_means_every_gpu_and_the_last_of_a_flag_counts(start):
    assert devices_of(start("--devices=cuda", gpus="86 89")) == ["mock 86", "mock 89"]
    assert devices_of(start("--devices=cuda", "--devices=cpu")) == ["cpu"]


@pytest.mark.parametrize(
    "failing",
    ["cuInit 802", "cuInit 999", "cuDevicePrimaryCtxRetain 46", "cuDevicePrimaryCtxRetain 2"],
)
def test_a_gpu_that_is_not_ready_gives_an_exit_code_of_its_own(start, failing):
    with pytest.raises(RuntimeError, match=f"(?s)exited with 75.*not ready.*{failing.split()[1]}"):
        start(failing=failing)


def test_a_daemon_waits_only_so_long_for_its_gpu(start):
    with pytest.raises(RuntimeError, match="(?s)exited with 75.*waiting_for_gpu.*Fabric Manager"):
        start("--gpu-wait-seconds=0.5", failing="cuInit 802")


@pytest.mark.parametrize("gets_ready", [True, False])
def test_a_daemon_waits_for_its_gpu_until_it_is_ready_or_the_daemon_is_stopped(mocks, gets_ready):
    with tempfile.TemporaryDirectory() as directory:
        ready = Path(directory, "ready")
        env = {
            "LD_LIBRARY_PATH": str(mocks / "driver"),
            "CUDA_MOCK_FAILING": "cuInit 802",
            "CUDA_MOCK_UNTIL": str(ready),
        }
        command = [program("weftd"), "--listen", f"unix:{directory}/weft.sock"]
        with subprocess.Popen(
            command, env={**os.environ, **env}, stderr=subprocess.PIPE, text=True
        ) as daemon:
            try:
                assert any("waiting_for_gpu" in line for line in daemon.stderr)
                if gets_ready:
                    ready.touch()
                    assert "cuda:0" in next(line for line in daemon.stderr if "serving" in line)
            finally:
                daemon.terminate()
            assert daemon.wait() == 0


def test_gpus_that_cannot_run_the_first_ones_code_are_left_out(start):
    daemon = start(gpus="61 86 90 80 89")
    assert devices_of(daemon) == ["mock 86", "mock 89"]
    assert re.findall(r"left out: (cuda:\d)", daemon.log()) == ["cuda:0", "cuda:2", "cuda:3"]


def test_a_list_of_such_gpus_is_refused(start):
    with pytest.raises(RuntimeError, match="(?s)can't run the code of cuda:0.*a daemon for each"):
        start("--devices=cuda:0,cuda:1", gpus="90 86")
    with pytest.raises(RuntimeError, match="list the oldest GPU first"):
        start("--devices=cuda:0,cuda:1", gpus="86 80")
    assert devices_of(start("--devices=cuda:1,cuda:0", gpus="86 80")) == ["mock 80", "mock 86"]


def pairs_through_the_host(daemon):
    found = re.findall(r"cuda:(\d+) and cuda:(\d+) copy through the host: (.*)", daemon.log())
    return {(int(a), int(b)): why for a, b, why in found}


def test_gpus_copy_through_the_host_unless_a_direct_copy_has_worked(start):
    assert pairs_through_the_host(start(gpus="90 90 90", peers=8)) == {}
    unconnected = pairs_through_the_host(start(gpus="90 90 90"))
    assert unconnected == dict.fromkeys([(0, 1), (0, 2), (1, 2)], "they have no peer access")
    corrupting = pairs_through_the_host(start(gpus="90 90 90", peers=8, corrupt=1))
    assert corrupting.keys() == {(0, 1), (1, 2)}
    assert "changed the bytes" in corrupting[0, 1]


def test_no_gpu_gets_more_peers_than_it_can_have(start):
    daemon = start(gpus=" ".join(["90"] * 10), peers=8)
    assert pairs_through_the_host(daemon).keys() == {(gpu, 9) for gpu in range(9)}
    worker = eventually(lambda: [p for p, n in children(daemon.pid).items() if n == "weft-worker"])
    words = Path(f"/proc/{worker[0]}/cmdline").read_text().split("\0")
    peers = [int(gpu.split(":")[1]) for gpu in words[words.index("--gpus") + 1].split(",")]
    assert peers == [0x1FF ^ 1 << gpu for gpu in range(9)] + [0]


def test_under_mig_each_instance_is_known_by_its_own_uuid(start):
    daemon = start(gpus="90 90", mig=1)
    assert len(devices_of(daemon)) == 2
    assert set(re.findall(r"NVML finds (\S+)", daemon.log())) == {
        "MIG-a0a0a0a0-a0a0-a0a0-a0a0-a0a0a0a0a0a0",
        "MIG-a1a1a1a1-a1a1-a1a1-a1a1-a1a1a1a1a1a1",
    }


def test_when_a_gpu_is_lost_the_others_keep_their_places_and_go_on_serving(start, tmp_path):
    daemon = start(gpus="90 90 90", lost=tmp_path / "lost")
    stub, job = daemon.stub(), daemon.write("job.yaml", LOOP)

    def states():
        return [(bool(device.fault), device.total_bytes >> 30) for device in stub.status().devices]

    def restart_the_children():
        for pid in children(daemon.pid):
            os.kill(pid, signal.SIGKILL)

    # The mock's GPUs differ in size.
    assert states() == [(False, 8), (False, 9), (False, 10)]
    assert "device:0 M" in daemon.weft("explain", job).ok().stdout
    (tmp_path / "lost").write_text("0")
    eventually(lambda: states()[0][0])
    # New processes find the other two under other ordinals.
    restart_the_children()
    eventually(lambda: "no longer finds" in stub.status().devices[0].fault)
    assert states() == [(True, 0), (False, 9), (False, 10)]
    assert stub.is_serving()
    assert "device:1 M" in daemon.weft("explain", job).ok().stdout

    (tmp_path / "lost").unlink()
    restart_the_children()
    eventually(lambda: states() == [(False, 8), (False, 9), (False, 10)])


@pytest.mark.gpu
@pytest.mark.parametrize("settings", [{}, {"peers": 1}])
def test_data_moves_between_two_gpus_whether_or_not_they_are_peers(start_on_gpu, settings):
    daemon = start_on_gpu("cuda:0,cuda:1", gpus="90 90", twins=1, **settings)
    assert len(pairs_through_the_host(daemon)) == (0 if settings else 1)
    with weft.connect(daemon.address) as gpu:
        graph = gpu.graph()
        x = graph.data("x", "i32", shape=[2_500_001])
        graph.for_each(
            "x(i) = i + a;", over=x, x=x, a=graph.param("a", 0, dtype="i32"), place="device:0"
        )
        graph.for_each("x(i) *= 2;", over=x, x=x, place="device:1")
        graph.for_each("x(i) += 1;", over=x, x=x, place="device:0")
        for a in range(3):
            got = graph.run({"a": a}, outputs=[x]).wait()[x]
            assert np.array_equal(got, (np.arange(2_500_001) + a) * 2 + 1)


@pytest.mark.parametrize("gpu, kind", [(75, ".cubin"), (99, ".cubin"), (190, ".ptx")])
def test_kernels_compile_for_the_oldest_gpu_and_for_ones_that_nvrtc_does_not_know(start, gpu, kind):
    daemon = start(gpus=gpu)
    for job in (chain(2)[0], LOOP):
        daemon.weft("validate", daemon.write("job.yaml", job)).ok()
    assert code_of(daemon).keys() == {kind}


def test_code_for_a_later_gpu_spells_out_its_roundings(start):
    daemon = start(gpus=190)
    job = """{data: {x: {dtype: f32, values: [1, 2]}}, outputs: [x],
              tasks: [{for_each: "x(i) = x(i) * x(i) + 1;", over: x, update: [x]}]}"""
    daemon.weft("validate", daemon.write("job.yaml", job)).ok()
    # The driver may fuse a plain mul.f32 with the sum.
    assert set(re.findall(r"(?:mul|fma)\S*f32", code_of(daemon)[".ptx"].read_text())) == {
        "mul.rn.f32"
    }


def test_no_entry_leaves_the_assembler_a_product_to_fuse(start):
    def entries(gpu):
        daemon = start(gpus=gpu)
        daemon.weft("validate", daemon.write("job.json", product_and_sum())).ok()
        files = [*daemon.directory.rglob("*.ptx"), *daemon.directory.rglob("*.cubin")]
        assert len(files) == 3  # The plain, the batched and the chained.
        return [file.read_bytes() for file in files]

    # A cubin has a note of its assembler's flags.
    assert all(b"-fmad false" in cubin for cubin in entries(90))
    for ptx in entries(190):
        assert set(re.findall(rb"(?:mul|add|fma)\S*f32", ptx)) == {b"mul.rn.f32", b"add.rn.f32"}


def test_a_gpu_that_nvrtc_has_dropped_is_refused(start):
    daemon = start(gpus=75, nvrtc=80)
    refused = daemon.weft("validate", daemon.write("job.yaml", LOOP))
    assert "NVRTC no longer compiles for this GPU, of compute capability 7.5" in refused.stderr


@pytest.mark.gpu
def test_code_from_before_clusters_and_overlap_runs_through_the_drivers_compiler(start_on_gpu):
    daemon = start_on_gpu(nvrtc=75)
    for blocks, launches in [(1, 1), (4, 12), (16, 12)]:
        job, outputs = chain(blocks)
        run = daemon.run_job(job)
        assert (run.outputs, run.stats["launches"]) == (outputs, launches)
    assert daemon.run_job(LOOP).outputs == {"n": 27}
    for flags in ([], ["--no-pass", "chain"], ["--no-pass", "chain", "--no-pass", "batch"]):
        assert daemon.run_job(product_and_sum(), *flags).outputs == ROUNDED


@pytest.mark.gpu
@pytest.mark.parametrize("function", ["cuGraphConditionalHandleCreate", "cuStreamWriteValue32"])
def test_loops_run_without_conditional_nodes_or_stream_memory_operations(start_on_gpu, function):
    daemon = start_on_gpu(failing=f"{function} {NOT_SUPPORTED}")
    run = daemon.run_job(LOOP)
    assert (run.outputs, run.emits) == ({"n": 27}, [("n", 3), ("n", 9), ("n", 27)])
    job, outputs = chain(4)
    assert daemon.run_job(job).outputs == outputs
    eventually(lambda: "the mock driver fails a call" in daemon.log(), timeout=10)


@pytest.mark.gpu
def test_a_graph_is_built_again_if_the_driver_will_not_update_it(start_on_gpu):
    daemon = start_on_gpu(failing=f"cuGraphExecNodeSetParams {NOT_SUPPORTED}")
    with weft.connect(daemon.address) as gpu:
        graph = gpu.graph()
        x = graph.data("x", "i32")
        graph.for_each("x = a;", x=x.write(), a=graph.param("a", 0, dtype="i32"))
        results = [graph.run({"a": a}, outputs=[x]).wait() for a in range(4)]
    assert [result[x] for result in results] == [0, 1, 2, 3]
    assert results[-1].stats.updates_refused > 0, [result.stats for result in results]


@pytest.mark.gpu
def test_a_chain_that_needs_a_missing_cluster_is_refused_with_a_way_round(start_on_gpu):
    daemon = start_on_gpu(attribute=attribute("CLUSTER_LAUNCH", 0))
    job, outputs = chain(4)
    if daemon.run_job(job).code == 0:
        pytest.skip("this GPU is older than clusters, so its chains need none")
    assert "no clusters\n  run the job with --no-pass chain" in daemon.run_job(job).last["error"]
    assert daemon.run_job(job, "--no-pass", "chain").outputs == outputs


@pytest.mark.gpu
def test_a_launch_that_needs_a_missing_feature_is_refused(start_on_gpu):
    job = """{modules: [{source: "__global__ void one(int* x) { *x = 1; }"}], outputs: [x],
              data: {x: {dtype: i32}}, device_launch: %s,
              tasks: [{kernel: one, grid: 1, block: 1, cooperative: %s, args: [{write: x}]}]}"""
    daemon = start_on_gpu(
        attribute=attribute("COOPERATIVE_LAUNCH", 0), failing=f"cuGraphUpload {NOT_SUPPORTED}"
    )
    assert "no cooperative launches" in daemon.run_job(job % ("false", "true")).last["error"]
    assert "not supported" in daemon.run_job(job % ("true", "false")).last["error"]
    assert daemon.run_job(job % ("false", "false")).outputs == {"x": 1}
