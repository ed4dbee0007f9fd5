load("//tools:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//:core_users"])

cc_library(
    name = "piece_state",
    hdrs = ["piece_state.h"],
    deps = ["//core/graph"],
)

cc_library(
    name = "coherence",
    srcs = [
        "future.cc",
        "instances.cc",
        "partials.cc",
    ],
    hdrs = [
        "future.h",
        "instances.h",
        "partials.h",
    ],
    deps = [
        ":piece_state",
        "//core/memory:heap_budget",
        "//core/plan:builder",
        "//core/plan:request",
        "@env//:absl",
    ],
)

cc_test(
    name = "coherence_test",
    srcs = ["coherence_test.cc"],
    deps = [
        "//core/testing",
        "@env//:gtest_main",
    ],
)
