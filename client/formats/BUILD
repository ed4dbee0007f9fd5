load("//tools:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//:client_users"])

cc_library(
    name = "formats",
    srcs = [
        "choice.cc",
        "csv.cc",
        "data_file.cc",
        "element.cc",
        "file.cc",
        "matrix_market.cc",
        "npy.cc",
        "npz.cc",
        "numbers.cc",
        "safetensors.cc",
        "sparse.cc",
    ],
    hdrs = [
        "choice.h",
        "csv.h",
        "data_file.h",
        "element.h",
        "file.h",
        "matrix_market.h",
        "npy.h",
        "npz.h",
        "numbers.h",
        "safetensors.h",
        "sparse.h",
    ],
    deps = [
        "//base:npy_header",
        "//base:scalar",
        "//base:status_macros",
        "//base:text",
        "//client/transport:values",
        "//proto:messages",
        "@env//:absl",
        "@env//:boost_headers",
        "@env//:json",
        "@env//:protobuf",
        "@env//:yaml_cpp",
        "@env//:zip",
        "@env//:zlib",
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
