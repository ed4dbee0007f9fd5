load("//tools:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//:core_users"])

cc_library(
    name = "slab",
    hdrs = ["slab.h"],
)

cc_library(
    name = "heap_budget",
    hdrs = ["heap_budget.h"],
    deps = ["@env//:absl"],
)

cc_library(
    name = "range_allocator",
    srcs = ["range_allocator.cc"],
    hdrs = ["range_allocator.h"],
    deps = ["@env//:absl"],
)

cc_test(
    name = "range_allocator_test",
    srcs = ["range_allocator_test.cc"],
    deps = [
        ":range_allocator",
        "@env//:gtest_main",
    ],
)
