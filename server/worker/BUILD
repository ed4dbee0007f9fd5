load("//tools:cc.bzl", "cc_binary", "cc_test")

package(default_visibility = [
    "//:tests",
    "//server/worker:__subpackages__",
])

cc_binary(
    name = "weft-worker",
    srcs = ["main.cc"],
    deps = [
        "//server/devices:device_list",
        "//server/sandbox:enter",
        "//server/worker/backend/cpu",
        "//server/worker/backend/cuda",
        "//server/worker/executor",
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
