load("//tools:cc.bzl", "cc_library")

package(default_visibility = [
    "//:tests",
    "//server/worker:__pkg__",
])

cc_library(
    name = "executor",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    linkopts = ["-ldl"],
    deps = [
        "//base:mapping",
        "//core/plan:devices",
        "//core/schedule:slicer",
        "//server/protocol:progress_word",
        "//server/protocol:turn_page",
        "//server/protocol:worker_channels",
        "//server/worker/backend",
        "//server/worker/backend:block_parts",
        "//server/worker/backend:printed",
        "//server/worker/backend:program",
        "//server/worker/backend:step_spans",
        "//server/worker/backend/cpu:crash",
        "@env//:cuda_headers",
    ],
)
