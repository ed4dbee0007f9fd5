"""weftd in namespaces like a container's: as the first process, and under a limit on memory."""

import contextlib
import os
import signal
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from support import children, eventually, program, run_program

import weft

MIB = 1 << 20

# In a mount namespace of its own, files of the test's stand in for those of the cgroups.
LIMIT_MEMORY = """
for point in $(awk '/ - cgroup2? / {print $5}' /proc/self/mountinfo); do
  mount -t tmpfs none "$point"
  echo %d | tee "$point/memory.max" >"$point/memory.limit_in_bytes"
done
"""


@contextlib.contextmanager
def contained(script, *flags):
    """Runs the script as a container's first process, and then weftd in its place.

    Gives the daemon's address, and its pid outside.
    """
    unshare = ["unshare", "--map-root-user", "--pid", "--kill-child", "--mount-proc"]
    if subprocess.call([*unshare, "true"]):
        pytest.skip("needs user namespaces")
    with tempfile.TemporaryDirectory(prefix="weft-test-") as directory:
        address = f"unix:{directory}/weft.sock"
        command = [program("weftd"), "--devices", "cpu", "--listen", address, *flags]
        with subprocess.Popen(
            [*unshare, "sh", "-ec", f'{script}\nexec "$@"', "sh", *command]
        ) as outer:
            try:
                eventually(lambda: run_program("weft", "status", "--server", address).code == 0)
                [pid] = children(outer.pid)
                yield address, pid
                os.kill(pid, signal.SIGTERM)
                assert outer.wait() == 0
            finally:
                outer.kill()


def limit_memory(mebibytes):
    if " - cgroup" not in Path("/proc/self/mountinfo").read_text():
        pytest.skip("needs cgroups")
    return LIMIT_MEMORY % (mebibytes * MIB)


def test_as_the_first_process_it_reaps_orphans_and_still_hears_how_its_own_children_end():
    with contained("(sleep 600 &)") as (address, pid), weft.connect(address) as cpu:
        [orphan] = [child for child, name in children(pid).items() if name == "sleep"]
        os.kill(orphan, signal.SIGKILL)
        eventually(lambda: not Path(f"/proc/{orphan}").exists(), timeout=10)

        # Only its exit code tells that a compiler refused the source.
        x, graph = cpu.array([1]), cpu.graph()
        graph.for_each("x(i) = nonsense;", x=x.write(), over=x)
        with pytest.raises(weft.InvalidArgument, match="nonsense"):
            graph.run().wait()


@pytest.mark.unsanitized
def test_data_is_refused_before_it_fills_the_cgroup():
    with contained(limit_memory(1024)) as (address, _), weft.connect(address) as cpu:
        arrays = []
        with pytest.raises(weft.ResourceExhausted):
            while len(arrays) < 32:
                arrays.append(cpu.zeros(32 * MIB, "u1"))
                graph = cpu.graph()
                graph.for_each("x(i) = 7;", x=arrays[-1].write(), over=arrays[-1])
                graph.run().wait()
        # More than either the device or the host holds, and within five eighths of the limit.
        assert 320 < 32 * len(arrays) <= 640
        del graph, arrays[1:]
        assert np.all(arrays[0].numpy() == 7)


@pytest.mark.unsanitized
def test_workers_that_together_would_fill_the_cgroup_lose_their_largest(tmp_path):
    def hoard(mebibytes):
        job = tmp_path / f"{mebibytes}.yaml"
        job.write_text(f"""
        data: {{r: {{dtype: i32}}}}
        tasks:
          - write: [r]
            for_each: |
              volatile char* p = (char*)malloc({mebibytes} << 20);
              for (int n = 0; n < {mebibytes} << 20; n += 4096) p[n] = 1;
              for (const long long start = clock64(); clock64() - start < 1e9;) r = 1;
        outputs: [r]""")
        return job

    (tmp_path / "weft.yaml").write_text("{admins: {users: [0]}, tenants: {small: {}, large: {}}}")
    with contained(limit_memory(2048), "--config", tmp_path / "weft.yaml") as (address, _):

        def run(tenant, job):
            env = {"WEFT_SERVER": address}
            made = run_program("weft", "token", "create", "--tenant", tenant, env=env).ok()
            return run_program("weft", "run", job, env={**env, "WEFT_TOKEN": made.stdout.strip()})

        run("small", hoard(200)).ok()
        assert "all together may take 512 MiB" in run("large", hoard(350)).stderr
        run("small", hoard(1)).ok()
