load("//tools:cc.bzl", "cc_library")

package(default_visibility = [
    "//:tests",
    "//server/worker:__subpackages__",
])

cc_library(
    name = "crash",
    srcs = ["crash.cc"],
    hdrs = ["crash.h"],
    deps = [
        "//base:subprocess",
        "//core/plan",
    ],
)

cc_library(
    name = "step_runner",
    srcs = [
        "library.cc",
        "memory_steps.cc",
        "memory_steps.h",
        "step_runner.cc",
    ],
    hdrs = [
        "library.h",
        "step_runner.h",
    ],
    linkopts = ["-ldl"],
    deps = [
        ":crash",
        "//server/worker/backend:bound_plan",
        "//server/worker/backend:program",
        "//server/worker/backend/cpu/calls",
        "//server/worker/backend/cpu/grid",
        "@env//:tbb",
    ],
)

cc_library(
    name = "cpu",
    srcs = [
        "cpu_backend.cc",
        "dag.cc",
        "dag.h",
        "queue.cc",
        "queue.h",
    ],
    hdrs = ["cpu_backend.h"],
    deps = [
        ":step_runner",
        "//base:mapping",
        "//server/worker/backend",
        "//server/worker/backend:block_parts",
        "@env//:absl",
        "@env//:tbb",
    ],
)
