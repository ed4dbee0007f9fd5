load("//tools:cc.bzl", "cc_library")

package(default_visibility = ["//:core_users"])

cc_library(
    name = "lower",
    srcs = [
        "access_check.cc",
        "control.cc",
        "fuse.cc",
        "fused_launch.cc",
        "launches.cc",
        "planning.cc",
        "ready_launch.cc",
        "slices.cc",
        "stops.cc",
    ],
    hdrs = [
        "access_check.h",
        "fuse.h",
        "launches.h",
        "planning.h",
        "stops.h",
    ],
    deps = [
        "//core/coherence",
        "//core/plan:builder",
        "@env//:absl",
    ],
)
