load("//tools:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//:core_users"])

cc_library(
    name = "ticket",
    hdrs = ["ticket.h"],
)

cc_library(
    name = "schedule",
    srcs = [
        "claims.cc",
        "deadlock.cc",
        "events.cc",
    ],
    hdrs = [
        "claims.h",
        "deadlock.h",
        "events.h",
    ],
    deps = [
        ":ticket",
        "@env//:absl",
    ],
)

cc_test(
    name = "schedule_test",
    srcs = ["schedule_test.cc"],
    deps = [
        ":schedule",
        "@env//:gtest_main",
    ],
)

cc_library(
    name = "fair_share",
    srcs = ["fair_share.cc"],
    hdrs = ["fair_share.h"],
)

cc_library(
    name = "time_slice",
    hdrs = ["time_slice.h"],
)

cc_library(
    name = "slicer",
    srcs = ["slicer.cc"],
    hdrs = ["slicer.h"],
    deps = [":time_slice"],
)

cc_test(
    name = "turns_test",
    srcs = ["turns_test.cc"],
    deps = [
        ":fair_share",
        ":slicer",
        "@env//:gtest_main",
    ],
)

cc_library(
    name = "slice_cache",
    srcs = ["slice_cache.cc"],
    hdrs = ["slice_cache.h"],
)

cc_test(
    name = "slice_cache_test",
    srcs = ["slice_cache_test.cc"],
    deps = [
        ":slice_cache",
        "@env//:gtest_main",
    ],
)
