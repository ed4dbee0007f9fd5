load("//tools:cc.bzl", "cc_binary", "cc_library", "cc_test")

package(default_visibility = [
    "//:tests",
    "//server/daemon:__subpackages__",
    "//server/worker:__subpackages__",
])

cc_library(
    name = "device_list",
    srcs = ["device_list.cc"],
    hdrs = ["device_list.h"],
    deps = [
        "//core/graph",
        "//server/protocol:device_manager",
    ],
)

# weftd's side of the device manager.
cc_library(
    name = "device_manager",
    srcs = ["device_manager.cc"],
    hdrs = ["device_manager.h"],
    deps = [
        ":device_list",
        "//base:mapping",
        "//base:subprocess",
        "//base:unique_fd",
        "//core/graph",
        "//server/protocol:device_manager",
        "@env//:spdlog",
    ],
)

cc_binary(
    name = "weft-keeper",
    srcs = [
        "cpu_memory.cc",
        "gpu_choice.cc",
        "gpu_choice.h",
        "gpu_memory.cc",
        "main.cc",
        "memory.h",
        "nvml.cc",
        "nvml.h",
        "peers.cc",
        "peers.h",
    ],
    deps = [
        ":device_list",
        ":device_manager",
        "//base:mapping",
        "//server/devices/cuda:slabs",
        "@env//:cli11",
        "@env//:spdlog",
    ],
)

cc_test(
    name = "device_manager_test",
    srcs = ["device_manager_test.cc"],
    data = [":weft-keeper"],
    tags = ["gpu"],
    deps = [
        ":device_manager",
        "//base:mapping",
        "@env//:gtest_main",
    ],
)
