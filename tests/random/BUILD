load("//tools:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//tests/soak:__pkg__"])

# What jobs mean. It shares no code with the daemon.
cc_library(
    name = "model",
    testonly = True,
    srcs = [
        "calls.cc",
        "dense.cc",
        "interpreter.cc",
        "job.cc",
        "model.cc",
        "survey.cc",
        "vocabulary.cc",
    ],
    hdrs = [
        "calls.h",
        "dense.h",
        "interpreter.h",
        "job.h",
        "model.h",
        "survey.h",
        "vocabulary.h",
    ],
    deps = [
        "//client/transport:connection",
        "//client/transport:values",
        "//proto:messages",
        "@env//:absl",
    ],
)

cc_library(
    name = "scenario",
    testonly = True,
    srcs = [
        "call_generator.cc",
        "generator.cc",
        "launch_kinds.cc",
        "pool.cc",
        "scenario.cc",
        "work_generator.cc",
    ],
    hdrs = [
        "dice.h",
        "generator.h",
        "launch_kinds.h",
        "pool.h",
        "scenario.h",
        "work_generator.h",
    ],
    deps = [
        ":model",
        "//client/transport:values",
        "//proto:messages",
        "@env//:absl",
        "@env//:protobuf",
    ],
)

cc_library(
    name = "player",
    testonly = True,
    srcs = [
        "pipeline.cc",
        "pipeline.h",
        "player.cc",
    ],
    hdrs = ["player.h"],
    deps = [
        ":model",
        ":scenario",
        "//client/transport:connection",
        "//tests/support",
        "@env//:absl",
    ],
)

cc_test(
    name = "random_test",
    size = "large",
    srcs = [
        "floats_test.cc",
        "programs_test.cc",
        "variables_test.cc",
    ],
    tags = ["gpu"],
    deps = [
        ":model",
        ":player",
        ":scenario",
        "//client/transport:connection",
        "//tests/calls:nvcc",
        "//tests/support",
        "@env//:absl",
        "@env//:gtest_main",
    ],
)
