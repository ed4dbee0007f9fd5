load("//tools:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//:tests",
    "//server:__subpackages__",
])

exports_files(["cpu_abi.h"])

cc_library(
    name = "message_channel",
    srcs = ["frame_socket.cc"],
    hdrs = [
        "codec.h",
        "frame_socket.h",
        "message_channel.h",
        "ring_message_channel.h",
    ],
    deps = [
        "//base:channels",
        "//base:unique_fd",
        "//core/graph",
    ],
)

cc_library(
    name = "archive",
    hdrs = ["archive.h"],
    deps = [
        ":message_channel",
        "@env//:boost_headers",
        "@env//:cereal",
    ],
)

cc_library(
    name = "code",
    hdrs = ["code.h"],
    deps = ["//core/graph"],
)

cc_library(
    name = "cpu_abi",
    hdrs = ["cpu_abi.h"],
)

cc_library(
    name = "toolchain",
    hdrs = ["toolchain.h"],
)

cc_library(
    name = "compiler_messages",
    srcs = ["compiler_messages.cc"],
    hdrs = ["compiler_messages.h"],
    deps = [
        ":archive",
        "//core/footprint",
        "//core/graph",
    ],
)

cc_library(
    name = "progress_word",
    hdrs = ["progress_word.h"],
)

cc_library(
    name = "turn_page",
    hdrs = ["turn_page.h"],
)

cc_library(
    name = "trace_span",
    hdrs = ["trace_span.h"],
    deps = ["//core/graph"],
)

cc_library(
    name = "worker",
    hdrs = ["worker.h"],
    deps = [
        ":code",
        ":trace_span",
        "//core/memory:slab",
        "//core/plan",
        "//core/schedule:ticket",
    ],
)

cc_library(
    name = "worker_channels",
    srcs = ["worker_channels.cc"],
    hdrs = ["worker_channels.h"],
    deps = [
        ":archive",
        ":message_channel",
        ":worker",
    ],
)

cc_library(
    name = "device_manager",
    srcs = ["device_manager.cc"],
    hdrs = [
        "device_facts.h",
        "device_manager.h",
        "survey.h",
    ],
    deps = [
        ":archive",
        ":message_channel",
        "//core/graph",
    ],
)

cc_test(
    name = "message_channel_test",
    srcs = ["message_channel_test.cc"],
    deps = [
        ":archive",
        ":message_channel",
        "//base:mapping",
        "@env//:gtest_main",
    ],
)
