"""`pip install`, from git and from the wheel, into a new environment away from the checkout.

The environment borrows NumPy and gRPC from this one, so only NVIDIA's packages are downloaded.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from isolation import NEEDS_HEADERS, run_isolated
from support import ROOT

WHEELS = sorted((ROOT / "dist").glob("weft-*.whl"), key=os.path.getmtime)
JOB = """
import sys, weft
assert weft.__file__.startswith(sys.prefix)
with weft.%s as gpu:
    x, graph = gpu.array([1, 2]), gpu.graph()
    graph.for_each("x(i) *= 2;", x=x.update(), over=x)
    graph.run()
    print(x.numpy(), "weft_rings" in sys.modules)
"""


def run(directory, *command, **variables):
    env = {"PATH": os.defpath, "HOME": str(directory), **variables}
    done = subprocess.run(command, cwd=directory, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def install(directory, *words, **variables):
    """Returns the environment's bin directory."""
    run(directory, sys.executable, "-m", "venv", "--without-pip", "--system-site-packages", "venv")
    pip = ["venv/bin/python", "-m", "pip", "install", "--no-index", "--no-build-isolation"]
    run(directory, *pip, *words, **variables)
    return directory / "venv/bin"


@pytest.fixture(scope="module")
def nvidia_packages(tmp_path_factory):
    directory = tmp_path_factory.mktemp("nvidia")
    packages = [f"nvidia-cuda-{part}==13.0.*" for part in ("nvrtc", "runtime", "cccl", "crt")]
    if subprocess.call([sys.executable, "-m", "pip", "download", "-qd", directory, *packages]):
        pytest.skip("needs a package index")
    return directory


@pytest.fixture
def git_url(tmp_path):
    """A repository of the working tree as it stands, committed or not."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (tmp_path / "origin" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, tmp_path / "origin" / name)
    git = ["git", "-C", "origin", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init"], ["add", "."], ["commit", "-m", "All"]):
        run(tmp_path, *git, *words)
    return f"git+{(tmp_path / 'origin').as_uri()}"


@pytest.mark.skipif(not WHEELS, reason="needs the compiled files that ./dev package leaves cached")
@pytest.mark.timeout(1800)
def test_all_of_weft_installs_from_a_git_url(tmp_path, git_url, nvidia_packages):
    cache = Path(os.environ["WEFT_BUILD_ENV"]).parent
    before = set(cache.glob("bazel/*/execroot"))
    words = ["--find-links", nvidia_packages, git_url]
    programs = install(tmp_path, *words, XDG_CACHE_HOME=str(cache.parent))
    local = [programs / "python", "-c", JOB % "local('cpu')"]
    assert run_isolated(local, tmp_path, keeps_python=True) == "[2 4] True\n"
    assert (programs / "weft").exists()
    assert set(cache.glob("bazel/*/execroot")) == before


def test_the_client_alone_installs_from_a_git_url(tmp_path, git_url, cpu_daemon):
    programs = install(tmp_path, git_url, WEFT_CLIENT_ONLY="1")
    connect = f"connect('{cpu_daemon.address}')"
    assert run(tmp_path, programs / "python", "-c", JOB % connect) == "[2 4] False\n"
    assert not (programs / "weft").exists()
    package = Path(next(tmp_path.glob("venv/lib/*/site-packages/weft")))
    assert (package / "py.typed").exists() and (package / "v1/graph_pb2.pyi").exists()


@pytest.mark.skipif(not WHEELS, reason="needs ./dev package")
def test_the_wheel_carries_the_daemon_and_the_command(tmp_path, nvidia_packages, cpu_daemon):
    programs = install(tmp_path, "--find-links", nvidia_packages, WHEELS[-1])
    local = [programs / "python", "-c", JOB % "local('cpu')"]
    assert run_isolated(local, tmp_path, keeps_python=True) == "[2 4] True\n"
    (tmp_path / "headers.yaml").write_text(NEEDS_HEADERS)
    command = [programs / "weft", "run", "headers.yaml", "--local", "--devices", "cpu", "--json"]
    lines = run_isolated(command, tmp_path, keeps_python=True)
    assert json.loads(lines.splitlines()[-1])["outputs"] == {"x": 992}
    job = shutil.copy(ROOT / "examples/norm.yaml", tmp_path)
    lines = run(tmp_path, programs / "weft", "run", job, "--local", "--devices", "cpu", "--json")
    assert json.loads(lines.splitlines()[-1])["outputs"] == cpu_daemon.run_job(Path(job)).outputs
    version = run(tmp_path, programs / "weftd", "--version").strip()
    assert WHEELS[-1].name.startswith(f"weft-{version}-py3-none-")


@pytest.mark.skipif(not WHEELS, reason="needs ./dev package")
def test_the_wheels_tag_names_the_latest_glibc_that_its_binaries_ask_for():
    with zipfile.ZipFile(WHEELS[-1]) as wheel:
        contents = [wheel.read(name) for name in wheel.namelist()]
    binaries = [content for content in contents if content.startswith(b"\x7fELF")]
    minor = max(int(n) for binary in binaries for n in re.findall(rb"\0GLIBC_2\.(\d+)", binary))
    tag = f"py3-none-manylinux_2_{minor}_x86_64"
    assert WHEELS[-1].name.endswith(f"-{tag}.whl")
    assert any(f"\nTag: {tag}\n".encode() in content for content in contents)


def test_a_tree_gets_no_tag_if_it_needs_more_than_glibc_and_any_x86_64(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    from manylinux import platform_tag

    def build(name, source, *flags):
        words = [os.environ["WEFT_CXX"], "-shared", "-fPIC", "-nostdlib", "-xc++", "-", "-xnone"]
        subprocess.run([*words, *flags, "-o", name], input=source, cwd=tmp_path, check=True)

    # glibc 2.25 brought this function.
    source = b"#include <sys/random.h>\nlong draw(void* x) { return getrandom(x, 1, 0); }"
    build("libdice.so", source, "-lc")
    build("libgame.so", b"long draw(void*); long play() { return draw(0); }", "-L.", "-ldice")
    assert platform_tag(tmp_path) == "manylinux_2_25_x86_64"
    (tmp_path / "libdice.so").unlink()
    with pytest.raises(ValueError, match="libgame.so needs libdice.so"):
        platform_tag(tmp_path)
    build("libdice.so", source, "-lc", "-Wl,-z,x86-64-v3")
    with pytest.raises(ValueError, match="libdice.so needs a processor with x86-64-v3"):
        platform_tag(tmp_path)
