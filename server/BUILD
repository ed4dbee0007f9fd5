load("@rules_cc//cc:defs.bzl", "cc_binary")

package(default_visibility = ["//:server_users"])

cc_binary(
    name = "weftd",
    srcs = ["main.cc"],
    linkopts = ["-lcrypto"],
    deps = [
        "//proto:version",
        "//server/daemon",
        "@env//:absl",
        "@env//:cli11",
    ],
)
