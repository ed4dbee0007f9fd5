load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//:server_users"])

cc_library(
    name = "gpu",
    srcs = [
        "driver.cc",
        "gpu.cc",
    ],
    hdrs = [
        "driver.h",
        "gpu.h",
    ],
    linkopts = ["-ldl"],
    deps = [
        "//core/graph",
        "@env//:cuda_headers",
        "@env//:spdlog",
    ],
)

cc_library(
    name = "slabs",
    srcs = ["slabs.cc"],
    hdrs = ["slabs.h"],
    deps = [
        ":gpu",
        "//proto/local:unique_fd",
    ],
)

cc_library(
    name = "cuda",
    srcs = ["cuda_backend.cc"],
    hdrs = ["cuda_backend.h"],
    deps = [
        ":lane",
        ":slabs",
        "//server/backend",
        "//server/base:mapping",
    ],
)

cc_library(
    name = "lane",
    srcs = [
        "controller.cc",
        "controller.h",
        "kernels.cc",
        "kernels.h",
        "lane.cc",
        "lane_stream.cc",
        "lane_stream.h",
        "machine.cc",
        "memory_nodes.cc",
        "node.cc",
        "node.h",
        "recorded_node.cc",
        "repeater.cc",
        "repeater.h",
        "segment_graph.cc",
        "segment_graph.h",
        "slice_graph.cc",
        "slice_graph.h",
        "tables.cc",
        "tables.h",
        "tally.cc",
        "tally.h",
    ],
    hdrs = [
        "lane.h",
        "machine.h",
    ],
    deps = [
        ":gpu",
        "//core/plan/passes:cost",
        "//core/plan/passes:simple_loop",
        "//core/schedule:slice_cache",
        "//server/backend",
        "//server/backend:block_parts",
        "//server/backend:bound_plan",
        "//server/backend:program",
        "//server/backend/cpu:step_runner",
        "//server/backend/cuda/calls",
        "//server/backend/cuda/device:abi",
        "//server/backend/cuda/device:ptx",
    ],
)
