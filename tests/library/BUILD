load("//tools:cc.bzl", "cc_test")

cc_test(
    name = "library_test",
    srcs = ["library_test.cc"],
    data = ["//:programs"],
    tags = ["gpu"],
    deps = [
        "//client/library",
        "@env//:gtest_main",
    ],
)

cc_test(
    name = "state_test",
    srcs = ["state_test.cc"],
    data = ["//:programs"],
    deps = [
        "//client/library",
        "@env//:gtest_main",
    ],
)

cc_test(
    name = "calls_test",
    srcs = ["calls_test.cc"],
    data = [
        "//:programs",
        "//server/worker/backend/cuda/include:weft/capture.h",
    ],
    # For a copy of it, away from Bazel's links to the library.
    linkopts = ["-Wl,-rpath,$$ORIGIN/../../programs"],
    tags = ["gpu"],
    deps = [
        "//client/library:weft",
        "@env//:gtest_main",
    ],
)
