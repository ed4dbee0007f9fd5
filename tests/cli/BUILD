load("//tools:cc.bzl", "cc_test")

cc_test(
    name = "cli_test",
    srcs = [
        "bad_input_test.cc",
        "commands_test.cc",
        "examples_test.cc",
        "json_lines.h",
    ],
    data = ["//examples"],
    tags = ["gpu"],
    deps = [
        "//client/formats",
        "//tests/support",
        "@env//:absl",
        "@env//:gtest_main",
        "@env//:json",
    ],
)
