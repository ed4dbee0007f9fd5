load("//tools:cc.bzl", "cc_library")

package(default_visibility = [
    "//:tests",
    "//server/worker:__subpackages__",
])

exports_files(["weft/capture.h"])

cc_library(
    name = "capture",
    hdrs = ["weft/capture.h"],
    includes = ["."],
)
