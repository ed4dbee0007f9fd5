load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

package(default_visibility = ["//:proto_users"])

cc_library(
    name = "unique_fd",
    hdrs = ["unique_fd.h"],
)

# The wire format between processes on one machine. docs/users/local.md describes it.
cc_library(
    name = "local",
    srcs = [
        "ring_link.cc",
        "side_socket.cc",
        "socket_io.cc",
        "spinner.cc",
    ],
    hdrs = [
        "calls.h",
        "ring_link.h",
        "side_socket.h",
        "socket_io.h",
        "spinner.h",
    ],
    deps = [
        ":unique_fd",
        "@env//:absl",
    ],
)

cc_test(
    name = "local_test",
    size = "small",
    srcs = ["local_test.cc"],
    deps = [
        ":local",
        "@env//:gtest_main",
    ],
)
