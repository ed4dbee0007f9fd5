load("//tools:cc.bzl", "cc_library")

package(default_visibility = [
    "//:tests",
    "//server/worker:__subpackages__",
])

# Tested with compiled kernels, in //server/compiler.
cc_library(
    name = "grid",
    srcs = [
        "block.cc",
        "block.h",
        "grid.cc",
        "print.cc",
        "print.h",
    ],
    hdrs = ["grid.h"],
    visibility = [
        "//server/compiler:__pkg__",
        "//server/worker:__subpackages__",
    ],
    deps = [
        "//core/graph",
        "//server/protocol:cpu_abi",
        "@env//:absl",
        "@env//:boost_context",
        "@env//:tbb",
    ],
)
