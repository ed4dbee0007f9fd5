load("//tools:cc.bzl", "cc_library")

package(default_visibility = ["//server/daemon:above_config"])

cc_library(
    name = "config",
    srcs = [
        "address.cc",
        "config.cc",
    ],
    hdrs = [
        "address.h",
        "config.h",
    ],
    deps = [
        ":policy",
        "//base:yaml",
        "//core/graph",
        "//server/daemon/check:names",
    ],
)

cc_library(
    name = "policy",
    hdrs = ["policy.h"],
    deps = [
        "//core/graph",
        "@env//:absl",
    ],
)
