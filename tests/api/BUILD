load("//tools:cc.bzl", "cc_test")

cc_test(
    name = "api_test",
    srcs = [
        "common.h",
        "data_test.cc",
        "job_test.cc",
        "weftd_test.cc",
        "wire_test.cc",
    ],
    tags = ["gpu"],
    deps = [
        "//client/transport:connection",
        "//client/transport:values",
        "//proto:service",
        "//tests/support",
        "@env//:gtest_main",
    ],
)
