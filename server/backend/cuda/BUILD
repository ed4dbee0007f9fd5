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
