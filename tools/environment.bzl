"""Exposes the conda environment that ./dev made as the repository @env."""

# Bazel doesn't track headers outside the workspace, so a new build of one of these packages
# reaches it as a change to the toolchain. Headers that are linked into @env need no entry.
_HEADER_PACKAGES = [
    "cereal",
    "cli11",
    "cuda-cudart-dev",
    "fmt",
    "gperftools",
    "gtest",
    "gxx",
    "libabseil",
    "libboost-headers",
    "libgrpc",
    "libprotobuf",
    "libseccomp",
    "libsqlite",
    "libzip",
    "nlohmann_json",
    "openblas",
    "prometheus-cpp",
    "rapidcheck",
    "spdlog",
    "sysroot_linux-64",
    "tbb-devel",
    "zlib",
    "yaml-cpp",
]

# ./dev makes an environment for each, beside the build environment.
_PYTHONS = ["3.10", "3.11", "3.12"]

def _names(directory):
    return sorted([entry.basename for entry in directory.readdir(watch = "yes")])

def _conda_environment_impl(ctx):
    prefix = ctx.getenv("WEFT_BUILD_ENV")
    if not prefix:
        fail("run Bazel as `./dev bazel`, which makes the environment")
    root = ctx.path(prefix)
    ctx.file("versions.txt", "\n".join([
        name
        for name in _names(root.get_child("conda-meta"))
        if name.rsplit("-", 2)[0] in _HEADER_PACKAGES
    ]))
    for program in ["protoc", "grpc_cpp_plugin"]:
        ctx.symlink(root.get_child("bin", program), program)
    ctx.symlink(root.get_child("bin/g++"), "g++")
    ctx.symlink(root.get_child("targets/x86_64-linux/include"), "cuda")
    ctx.symlink(root.get_child("include/eigen3"), "eigen/eigen3")
    for python in _PYTHONS:
        headers = root.dirname.get_child("python" + python)
        ctx.symlink(headers.get_child("include", "python" + python), python + "/python")
        packages = headers.get_child("lib", "python" + python, "site-packages")
        ctx.symlink(packages.get_child("nanobind"), python + "/nanobind")
    ctx.file("prefixes.bzl", "".join([
        "{} = {}\n".format(name, repr(ctx.getenv("WEFT_" + name)))
        for name in ["BENCH_ENV", "BUILD_ENV", "LINT_ENV"]
    ]) + "PYTHONS = {}\n".format(_PYTHONS))
    abseil = [
        "-l" + name.removeprefix("lib").removesuffix(".so")
        for name in _names(root.get_child("lib"))
        if name.startswith("libabsl_") and name.endswith(".so")
    ]
    ctx.template("BUILD", Label("//tools:env.BUILD"), {"%{abseil}": " ".join(abseil)})

conda_environment = repository_rule(implementation = _conda_environment_impl)
