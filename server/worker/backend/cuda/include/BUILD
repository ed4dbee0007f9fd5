load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//server/worker:__subpackages__", "//:tests",])

exports_files(["weft/capture.h"])

cc_library(
    name = "capture",
    hdrs = ["weft/capture.h"],
    includes = ["."],
)
