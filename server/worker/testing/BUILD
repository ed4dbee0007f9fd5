load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")

package(
    default_testonly = True,
    default_visibility = ["//:server_users"],
)

cc_library(
    name = "kernel_source",
    textual_hdrs = [
        "kernels.cu",
        "//server/backend/cpu/grid:abi.h",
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
    cmd = "$(execpath //server/backend/cuda/device:compile_to_ptx) $< $@",
    tools = ["//server/backend/cuda/device:compile_to_ptx"],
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
        "//server/keeper:weft-keeper",
        "//server/worker:weft-worker",
    ],
    deps = [
        "//server/base:mapping",
        "//server/base:progress_word",
        "//server/base:subprocess",
        "//server/keeper",
        "//server/worker:channels",
        "@env//:gtest",
    ],
)
