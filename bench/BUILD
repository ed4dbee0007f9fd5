load("@env//:bench.bzl", "BENCH_ENV")
load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")
load(":nvcc.bzl", "nvcc_binary")

cc_library(
    name = "problem",
    hdrs = ["problem.h"],
    textual_hdrs = ["stencil_kernel.cu"],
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
    "peer.cuh",
    "problem.h",
    "stencil_kernel.cu",
]

nvcc_binary(
    name = "stencil_graph",
    src = "stencil_graph.cu",
    hdrs = PEER_HEADERS,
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
