load("//tools:cc.bzl", "cc_library", "cc_test")

cc_library(
    name = "batch",
    testonly = True,
    srcs = ["batch.cc"],
    hdrs = ["batch.h"],
    deps = ["//tests/support"],
)

cc_test(
    name = "calls_test",
    srcs = [
        "dense_test.cc",
        "fft_test.cc",
        "in_graphs_test.cc",
        "sequences_test.cc",
        "sparse_test.cc",
    ],
    tags = ["gpu"],
    deps = [
        ":batch",
        "@env//:gtest_main",
    ],
)

cc_test(
    name = "existing_code_test",
    srcs = ["existing_code_test.cc"],
    data = glob(["testdata/**"]),
    tags = ["gpu"],
    deps = [
        ":nvcc",
        "//tests/support",
        "@env//:gtest_main",
    ],
)

cc_library(
    name = "nvcc",
    testonly = True,
    srcs = ["nvcc.cc"],
    hdrs = ["nvcc.h"],
    data = ["//server/worker/backend/cuda/include:weft/capture.h"],
    visibility = ["//tests:__subpackages__"],
    deps = ["//tests/support"],
)
