load("//tools:cc.bzl", "cc_library")

package(default_visibility = ["//:core_users"])

cc_library(
    name = "testing",
    testonly = True,
    srcs = [
        "sketch.cc",
        "symbolic.cc",
    ],
    hdrs = [
        "sketch.h",
        "symbolic.h",
    ],
    deps = [
        "//core/plan:planner",
        "@env//:absl",
    ],
)
