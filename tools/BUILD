load(":cc.bzl", "cc_library", "cc_test")
load(":embed.bzl", "embed_files")

cc_library(
    name = "embedded_file",
    hdrs = ["embedded_file.h"],
    visibility = ["//visibility:public"],
)

embed_files(
    name = "embed_sample",
    testonly = True,
    srcs = ["testdata/sample.txt"],
    function = "SampleFiles",
)

cc_test(
    name = "embed_test",
    srcs = ["embed_test.cc"],
    deps = [
        ":embed_sample",
        "@env//:gtest_main",
    ],
)
