load("//tools:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//:core_users"])

cc_library(
    name = "specialise",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    deps = [
        "//core/footprint",
        "//core/memory:range_allocator",
        "//core/plan",
        "//core/plan:cost",
        "//core/plan:request",
        "//core/plan/passes",
        "@env//:absl",
    ],
)

[cc_test(
    name = source.removesuffix(".cc"),
    srcs = [source],
    deps = [
        ":specialise",
        "@env//:gtest_main",
    ],
) for source in glob(
    ["*_test.cc"],
    allow_empty = True,
)]
