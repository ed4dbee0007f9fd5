load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//:server_users"])

cc_library(
    name = "common",
    hdrs = ["common.h"],
    deps = ["//core/graph"],
)
