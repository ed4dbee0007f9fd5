"""Projects outside the checkout that use the C++ library as it is installed."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import ROOT

pytestmark = pytest.mark.skipif(shutil.which("cmake") is None, reason="needs cmake")

LIBRARY = ROOT / "client/library"


AROUND_SNIPPETS = r"""
#include <weft/weft.h>

#include <iostream>

int main() {
  weft::Client gpu = weft::Client::Connect();
  weft::Graph graph = gpu.NewGraph(), step = gpu.NewGraph();
  auto x = graph.Filled<float>("x", {64, 64}, 1), y = graph.Filled<float>("y", {64, 64}, 1);
  auto A = graph.Filled<float>("A", {128, 128}, 1, {64, 64});
  auto u = step.Temporary<float>("u", {64, 64});
  auto more = graph.Filled<bool>("more", {}, true);
  auto a = graph.AddParameter<float>("a", 2);
  step.ForEach("u(i, j) += 1;", u, {u.update()});
  SNIPPETS
  std::cout << graph.Run().Next()->Values<float>()[0] << "\n";
}"""


def run(*words, cwd=None, **env):
    """With nothing of the checkout's toolchain or programs in its environment."""
    clean = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    done = subprocess.run(
        words, cwd=cwd, env=clean | env, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    if not (ROOT / "dist/weft").exists() or not (ROOT / "tools").exists():
        pytest.skip("needs a checkout, and ./dev build")
    tree = tmp_path_factory.mktemp("prefix")
    subprocess.run([ROOT / "tools/package.sh", "install", tree], check=True)
    return tree


@pytest.fixture(scope="module")
def built(prefix, tmp_path_factory):
    """The example's project, with the manual's program, and one made of its other snippets."""
    project = shutil.copytree(ROOT / "examples/cpp", tmp_path_factory.mktemp("outside") / "project")
    first, *snippets = re.findall(
        r"```cpp\n(.*?)```", (ROOT / "docs/users/cpp.md").read_text(), re.S
    )
    (project / "manual.cc").write_text(first)
    (project / "snippets.cc").write_text(AROUND_SNIPPETS.replace("SNIPPETS", "".join(snippets)))
    with (project / "CMakeLists.txt").open("a") as lists:
        for name in ("manual", "snippets"):
            lists.write(f"add_executable({name} {name}.cc)\n")
            lists.write(f"target_link_libraries({name} weft::weft)\n")
    strict = "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror"
    run("cmake", "-S", project, "-B", project / "build", f"-DCMAKE_PREFIX_PATH={prefix}", strict)
    run("cmake", "--build", project / "build")
    return project / "build"


def test_the_manuals_program_starts_the_installed_daemon(built, tmp_path):
    assert run(built / "manual", XDG_CACHE_HOME=str(tmp_path)) == "60 30\n"


def test_the_manuals_snippets_run(built, daemon, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "kernels.cu").write_text("""
        __global__ void blur(float* y, const float* x, float a, int n) {
          int at = (blockIdx.y * 16 + threadIdx.y) * n + blockIdx.x * 16 + threadIdx.x;
          y[at] = a * x[at];
        }""")
    lines = run(built / "snippets", cwd=tmp_path, WEFT_SERVER=daemon.address).splitlines()
    assert lines == ["total = 31298508976", "norm.yaml succeeded", "norm.yaml succeeded", "65"]


def test_the_example_streams_its_values_from_a_running_daemon(built, daemon):
    # At a rate of 1/4, n steps leave C(2n, n) / 4^n of the heat in the middle cell.
    assert run(built / "heat", WEFT_SERVER=daemon.address).splitlines() == [
        "hottest 5.635",
        "hottest 3.987",
        "hottest 3.256",
        "heat 100.000",
    ]


@pytest.mark.skipif("WEFT_BUILD_ENV" not in os.environ, reason="needs the build's Protobuf")
def test_generated_stubs_link_beside_the_library(prefix, tmp_path):
    env = os.environ["WEFT_BUILD_ENV"]
    run(f"{env}/bin/protoc", f"-I{ROOT}/proto", f"--cpp_out={tmp_path}", "weft/v1/error.proto")
    (tmp_path / "main.cc").write_text(
        """#include <weft/weft.h>
           #include "weft/v1/error.pb.h"
           int main() {
             const bool named = weft::v1::Error::descriptor()->name() == "Error";
             return !named || weft::ToText(weft::Layout{}) != "f32";
           }"""
    )
    paths = [f"-I{prefix}/include", f"-I{env}/include", f"-L{prefix}/lib", f"-L{env}/lib"]
    libraries = [f"-Wl,-rpath,{prefix}/lib:{env}/lib", "-lweft", "-lprotobuf", "-Wl,--as-needed"]
    libraries += sorted(map(str, Path(env).glob("lib/libabsl_*.so")))
    sources = ["main.cc", "weft/v1/error.pb.cc"]
    run(f"{env}/bin/g++", "-std=c++20", "-I.", *paths, *sources, *libraries, cwd=tmp_path)
    run(tmp_path / "a.out")


def test_the_headers_include_only_each_other_and_the_standard_library():
    headers = list((LIBRARY / "include/weft").iterdir())
    included = {n for h in headers for n in re.findall(r"#include (\S+)", h.read_text())}
    own = {f'"weft/{header.name}"' for header in headers}
    assert included & own
    assert not {name for name in included - own if not re.fullmatch(r"<[a-z_]+>", name)}
