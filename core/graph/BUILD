load("//tools:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//:core_users"])

cc_library(
    name = "graph",
    srcs = [
        "bad_index.cc",
        "checks.cc",
        "error.cc",
        "formula.cc",
        "fusion.cc",
        "graph.cc",
        "layout.cc",
        "place.cc",
        "task_arguments.cc",
        "view.cc",
    ],
    hdrs = [
        "bad_index.h",
        "call.h",
        "checks.h",
        "error.h",
        "formula.h",
        "fusion.h",
        "graph.h",
        "ids.h",
        "kernel.h",
        "layout.h",
        "place.h",
        "place_set.h",
        "summary.h",
        "task_arguments.h",
        "view.h",
    ],
    deps = [
        "//base:status_macros",
        "@env//:absl",
    ],
)

cc_test(
    name = "layout_test",
    srcs = ["layout_test.cc"],
    deps = [
        ":graph",
        "@env//:gtest_main",
    ],
)
