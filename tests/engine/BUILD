load("//tools:cc.bzl", "cc_test")

cc_test(
    name = "engine_test",
    srcs = [
        "engine_test.cc",
        "gpu_code_test.cc",
    ],
    data = ["//server/compiler:test_kernels"],
    tags = ["gpu"],
    deps = [
        "//tests/support",
        "@env//:gtest_main",
    ],
)

cc_test(
    name = "nvrtc_test",
    srcs = ["nvrtc_test.cc"],
    data = glob(["testdata/ptx/*.ptx"]) + [
        "//:programs",
        "//examples",
    ],
    deps = [
        "//client/jobfile",
        "//client/transport:local_daemon",
        "//server/compiler",
        "//server/compiler:files",
        "//server/daemon/check",
        "@env//:absl",
        "@env//:gtest_main",
    ],
)
