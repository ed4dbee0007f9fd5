load("//tools:cc.bzl", "cc_library")

package(default_visibility = [
    "//:tests",
    "//server/worker:__subpackages__",
])

cc_library(
    name = "common",
    hdrs = ["common.h"],
    deps = ["//core/graph"],
)
