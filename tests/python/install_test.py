"""The tarball and `./dev install`, used away from the checkout and the build environment."""

import json
import subprocess
import tarfile

import pytest
from isolation import NEEDS_HEADERS, run_isolated
from support import ROOT

TARBALL = ROOT / "dist/weft-linux-x86_64.tar.gz"

pytestmark = pytest.mark.skipif(not TARBALL.exists(), reason="needs ./dev package")


def check_main_job(prefix, directory, cpu_daemon):
    job = prefix / "share/weft/examples/heat.yaml"
    command = [prefix / "bin/weft", "run", job, "--local", "--devices", "cpu", "--json"]
    last = json.loads(run_isolated(command, directory).splitlines()[-1])
    assert last["outputs"] == cpu_daemon.run_job(ROOT / "examples/heat.yaml").outputs
    (directory / "headers.yaml").write_text(NEEDS_HEADERS)
    command[2] = "headers.yaml"
    assert json.loads(run_isolated(command, directory).splitlines()[-1])["outputs"] == {"x": 992}


def test_the_tarball_runs_a_job_and_carries_the_licences(tmp_path, cpu_daemon):
    with tarfile.open(TARBALL) as archive:
        archive.extractall(tmp_path / "with space", filter="tar")
    prefix = tmp_path / "with space/weft"
    check_main_job(prefix, tmp_path, cpu_daemon)
    assert "Apache License" in (prefix / "share/weft/LICENSE").read_text()
    notices = (prefix / "share/weft/NOTICES").read_text().split()
    unlisted = [path.name for path in prefix.rglob("*.so*") if path.name not in notices]
    assert [name for name in unlisted if not name.startswith(("libweft", "weft_rings."))] == []
    assert "nanobind" in notices


def test_an_installation_runs_a_job(tmp_path, cpu_daemon):
    prefix = tmp_path / "prefix"
    subprocess.run([ROOT / "tools/package.sh", "install", prefix], check=True)
    check_main_job(prefix, tmp_path, cpu_daemon)
