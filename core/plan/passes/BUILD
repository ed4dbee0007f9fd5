load("//tools:cc.bzl", "cc_library")

package(default_visibility = ["//:core_users"])

cc_library(
    name = "passes",
    srcs = [
        "batch.cc",
        "chain.cc",
        "dead_steps.cc",
        "levels.cc",
        "levels.h",
        "notes.cc",
        "passes.cc",
        "prune.cc",
    ],
    hdrs = [
        "functions.h",
        "notes.h",
        "passes.h",
    ],
    deps = [
        ":simple_loop",
        "//core/plan",
        "//core/plan:cost",
        "//core/plan:request",
        "@env//:absl",
    ],
)

cc_library(
    name = "simple_loop",
    srcs = ["simple_loop.cc"],
    hdrs = ["simple_loop.h"],
    deps = ["//core/plan"],
)
