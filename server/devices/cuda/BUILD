load("//tools:cc.bzl", "cc_library")

package(default_visibility = [
    "//:tests",
    "//server/devices:__pkg__",
    "//server/worker:__subpackages__",
])

cc_library(
    name = "gpu",
    srcs = [
        "driver.cc",
        "gpu.cc",
    ],
    hdrs = [
        "driver.h",
        "gpu.h",
    ],
    linkopts = ["-ldl"],
    deps = [
        "//core/graph",
        "//server/protocol:device_manager",
        "@env//:cuda_headers",
        "@env//:spdlog",
    ],
)

cc_library(
    name = "slabs",
    srcs = ["slabs.cc"],
    hdrs = ["slabs.h"],
    deps = [
        ":gpu",
        "//base:unique_fd",
    ],
)
