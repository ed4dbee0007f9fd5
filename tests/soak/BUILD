load("//tools:cc.bzl", "cc_binary", "cc_library", "cc_test")

cc_library(
    name = "report",
    testonly = True,
    srcs = [
        "gauges.cc",
        "report.cc",
    ],
    hdrs = [
        "gauges.h",
        "report.h",
    ],
    deps = [
        "@env//:absl",
        "@env//:protobuf",
    ],
)

cc_library(
    name = "main",
    testonly = True,
    srcs = [
        "board.cc",
        "board.h",
        "clients.cc",
        "clients.h",
        "dialects.cc",
        "dialects.h",
        "lab.cc",
        "lab.h",
        "main.cc",
        "race_jobs.cc",
        "race_jobs.h",
        "racer.cc",
        "racer.h",
        "races.cc",
        "restarts.cc",
        "soak.cc",
        "steward.cc",
        "steward.h",
        "steward_jobs.cc",
        "steward_jobs.h",
        "trials.h",
    ],
    deps = [
        ":report",
        "//client/transport:connection",
        "//client/transport:local_daemon",
        "//tests/random:model",
        "//tests/random:player",
        "//tests/random:scenario",
        "//tests/support",
        "@env//:absl",
        "@env//:cli11",
        "@env//:protobuf",
    ],
    alwayslink = True,
)

cc_binary(
    name = "soak",
    testonly = True,
    deps = [":main"],
)

cc_test(
    name = "short_soak_test",
    size = "large",
    args = [
        "--minutes=0.25",
        "--clients=12",
        "--tenants=2",
        "--seed=1",
    ],
    deps = [":main"],
)

cc_test(
    name = "short_races_test",
    args = [
        "--races=3000",
        "--seed=1",
    ],
    deps = [":main"],
)

cc_test(
    name = "short_restarts_test",
    size = "large",
    args = [
        "--restarts=24",
        "--tenants=2",
        "--seed=1",
    ],
    deps = [":main"],
)

cc_test(
    name = "gauges_test",
    srcs = ["gauges_test.cc"],
    deps = [
        ":report",
        "@env//:gtest_main",
    ],
)
