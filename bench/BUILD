load("@env//:prefixes.bzl", "BENCH_ENV")
load("//tools:cc.bzl", "cc_binary", "cc_library", "cc_test")
load("//tools:embed.bzl", "embed_files")
load(":nvcc.bzl", "nvcc_binary")

cc_library(
    name = "problem",
    hdrs = ["problem.h"],
    textual_hdrs = [
        "cells.cuh",
        "stencil_kernel.cu",
    ],
)

cc_test(
    name = "problem_test",
    srcs = ["problem_test.cc"],
    deps = [
        ":problem",
        "@env//:gtest_main",
    ],
)

PEER_HEADERS = [
    "cells.cuh",
    "peer.cuh",
    "problem.h",
    "stencil_kernel.cu",
]

nvcc_binary(
    name = "stencil_graph",
    src = "stencil_graph.cu",
    hdrs = PEER_HEADERS,
    # For clusters and programmatic dependent launch.
    flags = ["-gencode=arch=compute_90,code=compute_90"],
)

nvcc_binary(
    name = "stencil_stf",
    src = "stencil_stf.cu",
    hdrs = PEER_HEADERS,
    flags = [
        "-I" + BENCH_ENV + "/include/cccl",
        "--extended-lambda",
        "--expt-relaxed-constexpr",
        "-lcuda",
    ],
)

embed_files(
    name = "kernel_source",
    srcs = [
        "cells.cuh",
        "stencil_kernel.cu",
    ],
    function = "KernelSource",
)

cc_library(
    name = "weft_runner",
    srcs = ["weft_runner.cc"],
    hdrs = [
        "rows.h",
        "weft_runner.h",
    ],
    deps = [
        ":kernel_source",
        ":problem",
        "//base:subprocess",
        "//client/transport:connection",
        "//core/graph",
        "@env//:absl",
    ],
)

cc_test(
    name = "weft_runner_test",
    srcs = ["weft_runner_test.cc"],
    tags = ["gpu"],
    deps = [
        ":weft_runner",
        "//tests/support",
        "@env//:gtest_main",
    ],
)

cc_library(
    name = "runner_main",
    srcs = ["runner_main.cc"],
    hdrs = ["runner_main.h"],
    deps = [
        "@env//:absl",
        "@env//:cli11",
    ],
)

cc_binary(
    name = "new_graphs",
    srcs = [
        "library_runner.cc",
        "library_runner.h",
        "new_graphs.cc",
    ],
    deps = [
        ":kernel_source",
        ":problem",
        ":runner_main",
        ":weft_runner",
        "//client/library",
        "//client/transport:local_daemon",
        "//core/graph",
        "@env//:absl",
    ],
)

cc_binary(
    name = "corpus_runner",
    srcs = ["corpus_runner.cc"],
    deps = [
        "//client/library",
        "@env//:json",
    ],
)

cc_binary(
    name = "stencil",
    srcs = ["stencil.cc"],
    deps = [
        ":runner_main",
        ":weft_runner",
        "//client/transport:local_daemon",
        "//core/graph",
        "@env//:absl",
    ],
)

filegroup(
    name = "all_runners",
    srcs = [
        ":corpus_runner",
        ":new_graphs",
        ":stencil",
        ":stencil_graph",
        ":stencil_stf",
        "//bench/algebra:cholesky_peers",
        "//bench/players:on_cuda",
        "//bench/players:on_weft",
        "//bench/solvers:conjugate_gradients_graph",
        "//bench/transport:runners",
    ],
    tags = ["manual"],
)
