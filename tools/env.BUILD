# The BUILD file of @env; environment.bzl fills in the placeholders. The toolchain finds the headers,
# and links a library only where it is used.

load("@weft//tools:cc.bzl", "cc_library")
load("@weft//tools:toolchain.bzl", "SANITIZERS", "conda_toolchain")
load(":prefixes.bzl", "BUILD_ENV", "LINT_ENV", "PYTHONS")

package(default_visibility = ["//visibility:public"])

# core/ is pure logic, so it may not depend on the libraries with this visibility.
NOT_CORE = ["@weft//:all_but_core"]

exports_files([
    "g++",
    "grpc_cpp_plugin",
    "protoc",
])

cc_library(
    name = "absl",
    linkopts = ["-Wl,--as-needed %{abseil}"],
)

cc_library(
    name = "protobuf",
    defines = ["PROTOBUF_USE_DLLS"],
    linkopts = ["-lprotobuf -lutf8_validity"],
    visibility = NOT_CORE,
    deps = [":absl"],
)

cc_library(
    name = "grpc",
    linkopts = ["-lgrpc++_reflection -lgrpc++ -lgrpc -lgpr"],
    visibility = NOT_CORE,
    deps = [":protobuf"],
)

cc_library(
    name = "spdlog",
    defines = [
        "SPDLOG_COMPILED_LIB",
        "SPDLOG_FMT_EXTERNAL",
        "SPDLOG_SHARED_LIB",
    ],
    linkopts = ["-lspdlog -lfmt"],
    visibility = NOT_CORE,
)

cc_library(
    name = "gtest",
    linkopts = ["-lgmock -lgtest"],
)

cc_library(
    name = "gtest_main",
    linkopts = ["-lgmock_main"],
    deps = [":gtest"],
)

cc_library(
    name = "rapidcheck",
    linkopts = ["-lrapidcheck"],
)

cc_library(
    name = "seccomp",
    linkopts = ["-lseccomp"],
    visibility = NOT_CORE,
)

cc_library(
    name = "sqlite",
    linkopts = ["-lsqlite3"],
    visibility = NOT_CORE,
)

cc_library(
    name = "prometheus",
    linkopts = ["-lprometheus-cpp-core"],
    visibility = NOT_CORE,
)

cc_library(
    name = "zip",
    linkopts = ["-lzip"],
    visibility = NOT_CORE,
)

cc_library(
    name = "zlib",
    linkopts = ["-lz"],
    visibility = NOT_CORE,
)

cc_library(name = "cli11")

cc_library(
    name = "yaml_cpp",
    linkopts = ["-lyaml-cpp"],
)

cc_library(name = "json")

cc_library(name = "cereal")

cc_library(name = "boost_headers")

cc_library(
    name = "eigen",
    hdrs = glob(["eigen/**"]),
    includes = ["eigen"],
)

cc_library(
    name = "boost_context",
    linkopts = ["-lboost_context"],
)

cc_library(
    name = "tbb",
    linkopts = ["-ltbb"],
    visibility = NOT_CORE,
)

cc_library(
    name = "tcmalloc",
    linkopts = ["-ltcmalloc_minimal"],
    visibility = NOT_CORE,
)

cc_library(
    name = "openblas",
    linkopts = ["-lopenblas"],
)

# Headers alone: the driver, NVRTC and the math libraries are loaded at run time.
cc_library(
    name = "cuda_headers",
    hdrs = glob([
        "cuda/*.h",
        "cuda/nvtx3/**",
    ]),
    includes = ["cuda"],
    visibility = NOT_CORE,
)

[cc_library(
    name = "nanobind_" + python,
    srcs = [python + "/nanobind/src/nb_combined.cpp"],
    hdrs = glob([
        python + "/nanobind/ext/**/*.h",
        python + "/nanobind/include/**/*.h",
        python + "/python/**/*.h",
    ]),
    copts = [
        "-w",
        "-fno-strict-aliasing",
        "-fvisibility=hidden",
        "-ffunction-sections",
        "-DNB_COMPACT_ASSERTIONS",
    ],
    defines = ["Py_LIMITED_API=0x030C0000"] if python == "3.12" else [],
    includes = [
        python + "/nanobind/ext/robin_map/include",
        python + "/nanobind/include",
        python + "/python",
    ],
    textual_hdrs = glob([python + "/nanobind/src/*"]),
) for python in PYTHONS]

filegroup(
    name = "versions",
    srcs = ["versions.txt"],
)

conda_toolchain(
    name = "gcc",
    files = [":versions"],
    prefix = BUILD_ENV,
)

[conda_toolchain(
    name = sanitizer,
    clang_prefix = LINT_ENV,
    files = [
        ":versions",
        "@weft//tools/sanitize:plain_libraries.h",
    ],
    prefix = BUILD_ENV,
    sanitizer = sanitizer,
) for sanitizer in SANITIZERS]
