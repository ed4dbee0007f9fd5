load("//tools:cc.bzl", "cc_library")

package(default_visibility = [
    "//:tests",
    "//server/worker:__subpackages__",
])

cc_library(
    name = "common",
    srcs = ["nest.cc"],
    hdrs = [
        "common.h",
        "nest.h",
    ],
    deps = ["//core/plan"],
)
