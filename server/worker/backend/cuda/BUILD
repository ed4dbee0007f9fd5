load("//tools:cc.bzl", "cc_library")

package(default_visibility = [
    "//:tests",
    "//server/worker:__subpackages__",
])

cc_library(
    name = "cuda",
    srcs = ["cuda_backend.cc"],
    hdrs = ["cuda_backend.h"],
    deps = [
        ":queue",
        "//base:mapping",
        "//server/devices/cuda:slabs",
        "//server/worker/backend",
    ],
)

cc_library(
    name = "queue",
    srcs = [
        "completion_counter.cc",
        "completion_counter.h",
        "controller.cc",
        "controller.h",
        "kernels.cc",
        "kernels.h",
        "machine.cc",
        "memory_nodes.cc",
        "node.cc",
        "node.h",
        "queue.cc",
        "queue_stream.cc",
        "queue_stream.h",
        "recorded_node.cc",
        "repeater.cc",
        "repeater.h",
        "segment_graph.cc",
        "segment_graph.h",
        "slice_graph.cc",
        "slice_graph.h",
        "tables.cc",
        "tables.h",
    ],
    hdrs = [
        "machine.h",
        "queue.h",
    ],
    deps = [
        "//core/plan:cost",
        "//core/plan/passes:simple_loop",
        "//core/schedule:slice_cache",
        "//server/devices/cuda:gpu",
        "//server/worker/backend",
        "//server/worker/backend:block_parts",
        "//server/worker/backend:bound_plan",
        "//server/worker/backend:program",
        "//server/worker/backend/cpu:step_runner",
        "//server/worker/backend/cuda/calls",
        "//server/worker/backend/cuda/device:abi",
        "//server/worker/backend/cuda/device:ptx",
    ],
)
