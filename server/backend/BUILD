load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//:server_users"])

cc_library(
    name = "backend",
    hdrs = ["backend.h"],
    deps = [
        "//core/plan",
        "//server/base:unique_fd",
        "//server/compile:code",
    ],
)

cc_library(
    name = "call_addresses",
    hdrs = ["call_addresses.h"],
)
