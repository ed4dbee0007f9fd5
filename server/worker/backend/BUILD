load("//tools:cc.bzl", "cc_library")

package(default_visibility = [
    "//:tests",
    "//server/worker:__subpackages__",
])

cc_library(
    name = "backend",
    hdrs = ["backend.h"],
    deps = [
        "//base:unique_fd",
        "//core/plan",
        "//core/schedule:time_slice",
        "//server/protocol:code",
    ],
)

cc_library(
    name = "call_addresses",
    hdrs = ["call_addresses.h"],
)

cc_library(
    name = "bound_plan",
    srcs = ["bound_plan.cc"],
    hdrs = ["bound_plan.h"],
    deps = [
        ":backend",
        ":call_addresses",
        ":program",
    ],
)

cc_library(
    name = "program",
    srcs = ["program.cc"],
    hdrs = ["program.h"],
    deps = [":backend"],
)

cc_library(
    name = "block_parts",
    srcs = ["block_parts.cc"],
    hdrs = ["block_parts.h"],
    deps = [
        "//core/plan",
        "//core/schedule:time_slice",
    ],
)

cc_library(
    name = "printed",
    srcs = ["printed.cc"],
    hdrs = ["printed.h"],
    deps = [
        ":backend",
        "//base:mapping",
    ],
)

cc_library(
    name = "step_spans",
    srcs = ["step_spans.cc"],
    hdrs = ["step_spans.h"],
    deps = [
        "//core/plan",
        "//server/protocol:trace_span",
    ],
)
