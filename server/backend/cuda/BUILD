load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//:server_users"])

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
        "//server/base:unique_fd",
    ],
)

cc_library(
    name = "cuda",
    srcs = ["cuda_backend.cc"],
    hdrs = ["cuda_backend.h"],
    deps = ["//server/backend"],
)
