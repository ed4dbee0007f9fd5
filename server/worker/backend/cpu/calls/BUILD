load("//tools:cc.bzl", "cc_library")

package(default_visibility = [
    "//:tests",
    "//server/worker:__subpackages__",
])

cc_library(
    name = "calls",
    srcs = glob(["*.cc"]) + ["routines.h"],
    hdrs = ["calls.h"],
    deps = [
        "//core/plan",
        "//server/worker/backend:call_addresses",
        "//server/worker/backend/calls:common",
        "@env//:eigen",
        "@env//:openblas",
        "@env//:tbb",
    ],
    alwayslink = True,  # Each routine registers itself.
)
