load("//tools:cc.bzl", "cc_library", "cc_test")
load("//tools:proto.bzl", "proto_messages")

package(default_visibility = ["//server/daemon:above_store"])

cc_library(
    name = "database",
    srcs = ["database.cc"],
    hdrs = ["database.h"],
    deps = [
        "//core/graph",
        "@env//:sqlite",
    ],
)

cc_library(
    name = "state_directory",
    srcs = ["state_directory.cc"],
    hdrs = ["state_directory.h"],
    deps = [
        ":database",
        "//base:unique_fd",
    ],
)

cc_library(
    name = "usage_log",
    srcs = ["usage_log.cc"],
    hdrs = ["usage_log.h"],
    deps = [":database"],
)

proto_messages(
    name = "state_messages",
    srcs = ["state.proto"],
)

cc_library(
    name = "tenant_store",
    srcs = [
        "array_file.cc",
        "tenant_store.cc",
    ],
    hdrs = [
        "array_file.h",
        "tenant_store.h",
    ],
    deps = [
        ":database",
        "//base:npy_header",
        "//base:unique_fd",
    ],
)

cc_test(
    name = "database_test",
    size = "small",
    srcs = ["database_test.cc"],
    deps = [
        ":database",
        "@env//:gtest_main",
    ],
)
