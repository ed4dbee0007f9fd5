load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//:server_users"])

cc_library(
    name = "calls",
    srcs = [
        "calls.cc",
        "dense.cc",
        "fft.cc",
        "routines.h",
        "sequences.cc",
        "sparse.cc",
    ],
    hdrs = ["calls.h"],
    deps = [
        "//core/plan",
        "//server/backend:call_addresses",
        "//server/backend/calls:common",
        "@env//:eigen",
        "@env//:openblas",
        "@env//:tbb",
    ],
)
