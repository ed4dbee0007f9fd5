load("//tools:cc.bzl", "cc_library")

package(default_visibility = ["//:tests"])

cc_library(
    name = "support",
    testonly = True,
    srcs = [
        "fixture.cc",
        "program.cc",
    ],
    hdrs = [
        "fixture.h",
        "program.h",
    ],
    data = ["//:programs"],
    deps = [
        "//client/jobfile",
        "//client/transport:connection",
        "//client/transport:local_daemon",
        "//client/transport:values",
        "@env//:absl",
        "@env//:gtest",
    ],
)
