load("//tools:cc.bzl", "cc_library")

package(default_visibility = ["//:core_users"])

cc_library(
    name = "explain",
    srcs = [
        "describe.h",
        "diagram.cc",
        "diagram.h",
        "explain.cc",
        "footprints.cc",
        "layers.cc",
        "layers.h",
        "steps.cc",
        "svg.cc",
        "tasks.cc",
    ],
    hdrs = ["explain.h"],
    deps = [
        "//core/footprint",
        "//core/graph",
        "//core/plan",
        "//core/plan:request",
        "@env//:absl",
    ],
)
