load("//tools:cc.bzl", "cc_library")

package(default_visibility = ["//server/daemon:above_access"])

cc_library(
    name = "roster",
    srcs = [
        "accounts.cc",
        "roster.cc",
    ],
    hdrs = [
        "accounts.h",
        "roster.h",
    ],
    deps = [
        "//server/daemon/check:names",
        "//server/daemon/config",
    ],
)

cc_library(
    name = "tokens",
    srcs = ["tokens.cc"],
    hdrs = ["tokens.h"],
    linkopts = ["-lcrypto"],
    deps = [
        "//core/graph",
        "//server/daemon/check:names",
        "//server/daemon/store:state_directory",
    ],
)

cc_library(
    name = "tls",
    srcs = ["tls.cc"],
    hdrs = ["tls.h"],
    linkopts = ["-lssl -lcrypto"],
    deps = [
        "//server/daemon/config",
    ],
)
