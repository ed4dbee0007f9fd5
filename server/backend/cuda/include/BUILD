load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//:server_users"])

exports_files(["weft/capture.h"])

cc_library(
    name = "capture",
    hdrs = ["weft/capture.h"],
    includes = ["."],
)
