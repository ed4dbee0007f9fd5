load("//tools:cc.bzl", "cc_binary", "cc_library")

package(
    default_testonly = True,
    default_visibility = [
        "//:tests",
        "//server/worker:__subpackages__",
    ],
)

cc_library(
    name = "kernel_source",
    textual_hdrs = [
        "kernels.cu",
        "//server/protocol:cpu_abi.h",
    ],
)

cc_binary(
    name = "kernels.so",
    srcs = ["cpu_kernels.cc"],
    copts = [],  # Kernels have their own assert, so they go without the precompiled header.
    linkshared = True,
    deps = [":kernel_source"],
)

genrule(
    name = "kernels_ptx",
    srcs = ["kernels.cu"],
    outs = ["kernels.ptx"],
    cmd = "$(execpath //server/worker/backend/cuda/device:compile_to_ptx) $< $@",
    tools = ["//server/worker/backend/cuda/device:compile_to_ptx"],
)

cc_library(
    name = "rig",
    srcs = [
        "rig.cc",
        "sketch.cc",
    ],
    hdrs = ["rig.h"],
    data = [
        "kernels.ptx",
        "launch_facts.ptx",
        ":kernels.so",
        "//server/devices:weft-keeper",
        "//server/worker:weft-worker",
    ],
    deps = [
        "//base:mapping",
        "//base:subprocess",
        "//server/devices:device_manager",
        "//server/protocol:progress_word",
        "//server/protocol:worker_channels",
        "@env//:gtest",
    ],
)
