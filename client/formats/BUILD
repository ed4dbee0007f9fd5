load("//tools:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//:client_users"])

cc_library(
    name = "formats",
    srcs = [
        "element.cc",
        "file.cc",
        "matrix_market.cc",
        "npy.cc",
    ],
    hdrs = [
        "element.h",
        "file.h",
        "matrix_market.h",
        "npy.h",
    ],
    deps = [
        "//base:npy_header",
        "//base:scalar",
        "//base:status_macros",
        "//base:text",
        "//client/transport:values",
        "//proto:messages",
        "@env//:absl",
        "@env//:protobuf",
        "@env//:yaml_cpp",
    ],
)

cc_test(
    name = "formats_test",
    size = "small",
    srcs = [
        "element_test.cc",
        "matrix_market_test.cc",
        "npy_test.cc",
    ],
    deps = [
        ":formats",
        "//client/transport:local_daemon",
        "//client/transport:values",
        "@env//:gtest_main",
    ],
)
