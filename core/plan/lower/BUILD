load("//tools:cc.bzl", "cc_library")

package(default_visibility = ["//:core_users"])

cc_library(
    name = "lower",
    srcs = [
        "access_check.cc",
        "calls.cc",
        "control.cc",
        "fuse.cc",
        "fused_launch.cc",
        "kept_pieces.cc",
        "late_values.cc",
        "launches.cc",
        "operands.cc",
        "planning.cc",
        "ready_launch.cc",
        "side_by_side.cc",
        "slices.cc",
        "stops.cc",
        "symbols.cc",
        "unroll.cc",
    ],
    hdrs = [
        "access_check.h",
        "fuse.h",
        "kept_pieces.h",
        "late_values.h",
        "launches.h",
        "operands.h",
        "planning.h",
        "side_by_side.h",
        "stops.h",
        "symbols.h",
    ],
    deps = [
        "//core/coherence",
        "//core/plan:builder",
        "@env//:absl",
    ],
)
