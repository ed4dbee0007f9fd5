load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//:server_users"])

cc_library(
    name = "unique_fd",
    hdrs = ["unique_fd.h"],
    deps = [],
)
