load("//tools:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//server/daemon:above_engine"])

cc_library(
    name = "event_loop",
    srcs = ["event_loop.cc"],
    hdrs = ["event_loop.h"],
    deps = [
        "//base:channels",
        "@env//:absl",
        "@env//:boost_headers",
    ],
)

cc_library(
    name = "engine",
    srcs = glob(
        ["*.cc"],
        exclude = [
            "*_test.cc",
            "event_loop.*",
            "fakes.*",
        ],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = ["event_loop.*"],
    ),
    deps = [
        ":event_loop",
        "//base:log",
        "//base:mapping",
        "//core/plan:cost",
        "//core/plan:devices",
        "//core/plan:planner",
        "//core/schedule",
        "//server/compiler",
        "//server/daemon/machine",
        "//server/protocol:code",
        "//server/protocol:progress_word",
        "@env//:absl",
        "@env//:spdlog",
    ],
)

cc_test(
    name = "engine_test",
    size = "small",
    srcs = [
        "engine_test.cc",
        "fakes.cc",
        "fakes.h",
    ],
    deps = [
        ":engine",
        "//core/testing",
        "@env//:gtest_main",
    ],
)
