load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//server/worker:__subpackages__", "//:tests",])

cc_library(
    name = "common",
    hdrs = ["common.h"],
    deps = ["//core/graph"],
)
