load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//:server_users"])

cc_library(
    name = "code",
    hdrs = ["code.h"],
    deps = ["//core/graph"],
)

cc_library(
    name = "compiler",
    hdrs = ["compiler.h"],
    deps = [":code"],
)
