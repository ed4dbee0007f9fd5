load("@rules_cc//cc:defs.bzl", "cc_library")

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
        "//client/cpp:values",
        "//proto:messages",
        "@env//:absl",
        "@env//:protobuf",
        "@env//:yaml_cpp",
    ],
)
