load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//:server_users"])

cc_library(
    name = "page",
    hdrs = ["page.h"],
)

cc_library(
    name = "turns",
    srcs = ["turns.cc"],
    hdrs = ["turns.h"],
    deps = [
        ":page",
        "//core/graph",
        "//core/schedule:rota",
        "//server/base:mapping",
        "//server/tenant:policy",
    ],
)

cc_library(
    name = "pacer",
    srcs = [
        "paced_lane.cc",
        "pacer.cc",
        "profiler_range.cc",
        "turn.cc",
    ],
    hdrs = [
        "paced_lane.h",
        "pacer.h",
        "profiler_range.h",
        "turn.h",
    ],
    linkopts = ["-ldl"],
    deps = [
        ":page",
        "//core/schedule:slicer",
        "//server/backend",
        "//server/backend:block_parts",
        "//server/backend:printed",
        "//server/backend:step_spans",
        "//server/base:mapping",
        "//server/base:progress_word",
        "@env//:cuda_headers",
    ],
)
