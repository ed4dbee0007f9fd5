load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

package(default_visibility = ["//:server_users"])

cc_library(
    name = "heap",
    srcs = select({
        "//tools/sanitize:any": ["sanitized_heap.cc"],
        "//conditions:default": ["heap.cc"],
    }),
    hdrs = ["heap.h"],
    deps = select({
        "//tools/sanitize:any": [],
        "//conditions:default": [
            "//core/memory:heap_budget",
            "@env//:tcmalloc",
        ],
    }),
)

cc_library(
    name = "progress_word",
    hdrs = ["progress_word.h"],
)

cc_library(
    name = "subprocess",
    srcs = ["subprocess.cc"],
    hdrs = ["subprocess.h"],
    deps = [
        "//proto/local:unique_fd",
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
    name = "mapping",
    srcs = ["mapping.cc"],
    hdrs = ["mapping.h"],
    deps = [
        "//proto/local:unique_fd",
        "@env//:absl",
    ],
)

cc_library(
    name = "channel",
    srcs = ["frame_socket.cc"],
    hdrs = [
        "channel.h",
        "codec.h",
        "frame_socket.h",
        "ring_channel.h",
    ],
    deps = [
        "//core/graph",
        "//proto/local",
        "//proto/local:unique_fd",
    ],
)

cc_library(
    name = "archive",
    hdrs = ["archive.h"],
    deps = [
        ":channel",
        "@env//:boost_headers",
        "@env//:cereal",
    ],
)

cc_test(
    name = "base_test",
    srcs = [
        "channel_test.cc",
        "memory_limit_test.cc",
        "subprocess_test.cc",
    ],
    deps = [
        ":archive",
        ":channel",
        ":mapping",
        ":memory_limit",
        ":subprocess",
        "@env//:gtest_main",
    ],
)
