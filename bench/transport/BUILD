load("//bench:nvcc.bzl", "nvcc_binary")
load("//tools:cc.bzl", "cc_binary", "cc_library")
load("//tools:embed.bzl", "embed_files")

package(default_visibility = ["//bench:__pkg__"])

nvcc_binary(
    name = "in_process",
    src = "in_process.cu",
    hdrs = [
        "frame_kernels.cu",
        "work.h",
    ],
)

cc_binary(
    name = "bare_grpc",
    srcs = ["bare_grpc.cc"],
    deps = [
        "//proto:service",
        "@env//:grpc",
    ],
)

embed_files(
    name = "frame_source",
    srcs = ["frame_kernels.cu"],
    function = "FrameSource",
)

cc_library(
    name = "harness",
    srcs = ["harness.cc"],
    hdrs = [
        "harness.h",
        "work.h",
    ],
    textual_hdrs = ["frame_kernels.cu"],
    deps = [
        "//base:subprocess",
        "//client/transport:connection",
        "//client/transport:local_daemon",
    ],
)

cc_binary(
    name = "latency",
    srcs = ["latency.cc"],
    deps = [
        ":frame_source",
        ":harness",
    ],
)

cc_binary(
    name = "bandwidth",
    srcs = ["bandwidth.cc"],
    deps = [":harness"],
)

filegroup(
    name = "runners",
    srcs = [
        ":bandwidth",
        ":bare_grpc",
        ":in_process",
        ":latency",
    ],
    tags = ["manual"],
)
