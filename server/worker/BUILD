load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_test")

package(default_visibility = ["//server/worker:__subpackages__", "//:tests",])





cc_binary(
    name = "weft-worker",
    srcs = ["main.cc"],
    deps = [
        "//server/worker/executor",
        "//server/devices:device_list",
        "//server/worker/backend/cpu",
        "//server/worker/backend/cuda",
        "//server/sandbox:enter",
        "@env//:cli11",
        "@env//:spdlog",
    ],
)

cc_test(
    name = "worker_test",
    srcs = [
        "jobs_test.cc",
        "loops_test.cc",
        "steps_test.cc",
    ],
    tags = ["gpu"],
    deps = [
        "//server/worker/testing:rig",
        "@env//:gtest_main",
    ],
)
