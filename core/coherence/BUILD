load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//:core_users"])

cc_library(
    name = "piece_state",
    hdrs = ["piece_state.h"],
    deps = ["//core/graph"],
)
