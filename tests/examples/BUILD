load("//tools:cc.bzl", "cc_test")

cc_test(
    name = "reference_test",
    srcs = ["reference_test.cc"],
    data = ["//examples"],
    tags = ["gpu"],
    deps = [
        "//client/jobfile",
        "//tests/calls:nvcc",
        "//tests/support",
        "@env//:gtest_main",
    ],
)
