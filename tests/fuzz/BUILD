load("//tools:cc.bzl", "cc_binary", "cc_library")

cc_library(
    name = "fuzzer",
    srcs = ["fuzzer.cc"],
    hdrs = ["fuzzer.h"],
    deps = ["@env//:absl"],
    alwayslink = True,
)

cc_library(
    name = "mutate_message",
    srcs = ["mutate_message.cc"],
    hdrs = ["mutate_message.h"],
    deps = ["@env//:protobuf"],
)

FUZZERS = {
    "config": ["//server/daemon/config"],
    "data_file": ["//client/formats"],
    "expression": [
        "//client/transport:values",
        "//client/jobfile:syntax",
    ],
    "graph": [
        ":mutate_message",
        "//core/plan:planner",
        "//server/daemon/check",
        "//server/daemon/check:packed_tasks",
        "//server/daemon/check:structure_key",
        "//server/compiler",
    ],
    "job_file": ["//client/jobfile"],
    "matrix_market": ["//client/formats"],
    "module": ["//server/compiler"],
    "npy": ["//client/formats"],
    "ptx": [
        "//core/footprint",
        "//server/compiler:rewrite",
        "//server/compiler:translate",
    ],
    "ring": ["//base:channels"],
    "worker_message": ["//server/protocol:worker_channels"],
}

# Every build compiles a fuzzer, so that it keeps up with the code. Only Clang can link it.
[cc_library(
    name = name + "_target",
    srcs = [name + ".cc"],
    deps = [":fuzzer"] + deps,
    alwayslink = True,
) for name, deps in FUZZERS.items()]

[cc_binary(
    name = name,
    linkopts = ["-fsanitize=fuzzer"],
    target_compatible_with = ["//tools/sanitize:asan"],
    deps = [name + "_target"],
) for name in FUZZERS]

cc_binary(
    name = "graph_seed",
    srcs = ["graph_seed.cc"],
    deps = [
        "//client/jobfile",
        "//proto:messages",
    ],
)

# For tests/python/lying_worker_test.py.
cc_binary(
    name = "lying-worker",
    testonly = True,
    srcs = ["lying_worker.cc"],
    deps = [
        "//base:subprocess",
        "//server/protocol:worker_channels",
    ],
)
