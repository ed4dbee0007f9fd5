load("//tools:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//visibility:public"])

genrule(
    name = "version_header",
    srcs = [
        "VERSION",
        "version.h.in",
    ],
    outs = ["version.h"],
    cmd = "sed s/@VERSION@/$$(cat $(location VERSION))/ $(location version.h.in) >$@",
)

cc_library(
    name = "version",
    hdrs = ["version.h"],
)

cc_library(
    name = "status_macros",
    hdrs = ["status_macros.h"],
    deps = ["@env//:absl"],
)

cc_library(
    name = "unique_fd",
    hdrs = ["unique_fd.h"],
)

# The wire format between processes on one machine. docs/users/local.md describes it.
cc_library(
    name = "channels",
    srcs = [
        "ring_channel.cc",
        "side_socket.cc",
        "socket_io.cc",
        "spinner.cc",
    ],
    hdrs = [
        "channel_error.h",
        "ring_calls.h",
        "ring_channel.h",
        "side_socket.h",
        "socket_io.h",
        "spinner.h",
    ],
    deps = [
        ":status_macros",
        ":unique_fd",
        "@env//:absl",
    ],
)

cc_library(
    name = "mapping",
    srcs = ["mapping.cc"],
    hdrs = ["mapping.h"],
    deps = [
        ":unique_fd",
        "@env//:absl",
    ],
)

cc_library(
    name = "subprocess",
    srcs = ["subprocess.cc"],
    hdrs = ["subprocess.h"],
    deps = [
        ":unique_fd",
        "@env//:absl",
    ],
)

cc_library(
    name = "memory_limit",
    srcs = ["memory_limit.cc"],
    hdrs = ["memory_limit.h"],
    deps = ["@env//:absl"],
)

cc_library(
    name = "digest",
    srcs = ["digest.cc"],
    hdrs = ["digest.h"],
    deps = ["@env//:boost_headers"],
)

cc_library(
    name = "log",
    srcs = ["log.cc"],
    hdrs = ["log.h"],
    deps = [
        "@env//:absl",
        "@env//:spdlog",
    ],
)

cc_library(
    name = "text",
    srcs = ["text.cc"],
    hdrs = ["text.h"],
    deps = [
        "@env//:absl",
        "@env//:json",
        "@env//:protobuf",
    ],
)

cc_library(
    name = "scalar",
    srcs = ["scalar.cc"],
    hdrs = ["scalar.h"],
)

cc_library(
    name = "npy_header",
    srcs = ["npy_header.cc"],
    hdrs = ["npy_header.h"],
    deps = [
        ":scalar",
        "@env//:absl",
    ],
)

cc_library(
    name = "socket_path",
    srcs = ["socket_path.cc"],
    hdrs = ["socket_path.h"],
)

cc_library(
    name = "cpp_tokens",
    srcs = ["cpp_tokens.cc"],
    hdrs = ["cpp_tokens.h"],
    deps = ["@env//:absl"],
)

cc_library(
    name = "yaml",
    srcs = [
        "yaml.cc",
        "yaml_packed.cc",
    ],
    hdrs = [
        "yaml.h",
        "yaml_packed.h",
    ],
    deps = [
        ":text",
        "@env//:absl",
        "@env//:yaml_cpp",
    ],
)

cc_test(
    name = "base_test",
    srcs = [
        "channels_test.cc",
        "memory_limit_test.cc",
        "npy_header_test.cc",
        "socket_path_test.cc",
        "subprocess_test.cc",
    ],
    deps = [
        ":channels",
        ":memory_limit",
        ":npy_header",
        ":socket_path",
        ":subprocess",
        "@env//:gtest_main",
    ],
)
