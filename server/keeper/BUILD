load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//:server_users"])

cc_library(
    name = "keeper",
    hdrs = ["keeper.h"],
    deps = [
        "//core/graph",
        "//server/base:unique_fd",
    ],
)
