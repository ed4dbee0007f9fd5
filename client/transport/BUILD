load("//tools:cc.bzl", "cc_library")

package(default_visibility = ["//:client_users"])

# What needs no connection.
cc_library(
    name = "values",
    srcs = [
        "array.cc",
        "error.cc",
        "job_result.cc",
        "views.cc",
    ],
    hdrs = [
        "array.h",
        "error.h",
        "job_result.h",
        "views.h",
    ],
    deps = [
        "//base:scalar",
        "//base:status_macros",
        "//proto:messages",
        "@env//:absl",
    ],
)

cc_library(
    name = "ring_client",
    srcs = [
        "doorbell.cc",
        "ring_client.cc",
    ],
    hdrs = [
        "doorbell.h",
        "ring_client.h",
    ],
    # With flags of its own it gets no precompiled header, which would bring in Protobuf.
    copts = ["-fvisibility=hidden"],
    deps = [
        "//base:channels",
        "@env//:absl",
    ],
)

cc_library(
    name = "connection",
    srcs = [
        "channel.cc",
        "connection.cc",
        "data_calls.cc",
        "grpc_transport.cc",
        "job_calls.cc",
        "ring_transport.cc",
    ],
    hdrs = [
        "channel.h",
        "connection.h",
        "credentials.h",
        "transport.h",
    ],
    linkopts = ["-lcrypto"],
    deps = [
        ":ring_client",
        ":values",
        "//base:channels",
        "//base:status_macros",
        "//base:unique_fd",
        "//proto:messages",
        "@env//:absl",
        "@env//:grpc",
    ],
)

cc_library(
    name = "local_daemon",
    srcs = [
        "local_daemon.cc",
        "temp_directory.cc",
    ],
    hdrs = [
        "local_daemon.h",
        "temp_directory.h",
    ],
    deps = [
        "//base:status_macros",
        "//base:unique_fd",
        "@env//:absl",
    ],
)
