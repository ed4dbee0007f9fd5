load("//tools:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//:core_users"])

cc_library(
    name = "footprint",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    deps = [
        "//core/graph",
        "@env//:absl",
    ],
)

cc_test(
    name = "polytope_test",
    srcs = ["polytope_test.cc"],
    deps = [
        ":footprint",
        "@env//:gtest_main",
    ],
)

cc_test(
    name = "thread_footprint_test",
    srcs = ["thread_footprint_test.cc"],
    deps = [
        ":footprint",
        "@env//:gtest_main",
    ],
)
