load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//:server_users"])

cc_library(
    name = "protocol",
    hdrs = ["protocol.h"],
    deps = [
        "//core/memory:slab",
        "//core/plan",
        "//core/schedule:ticket",
        "//server/compile:code",
    ],
)

cc_library(
    name = "channels",
    srcs = ["channels.cc"],
    hdrs = ["channels.h"],
    deps = [
        ":protocol",
        "//server/base:archive",
        "//server/base:channel",
    ],
)
