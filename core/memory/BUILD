load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//:core_users"])

cc_library(
    name = "slab",
    hdrs = ["slab.h"],
)

cc_library(
    name = "range_allocator",
    srcs = ["range_allocator.cc"],
    hdrs = ["range_allocator.h"],
    deps = ["@env//:absl"],
)
