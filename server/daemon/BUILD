load("//tools:cc.bzl", "cc_binary")

package(default_visibility = ["//:tests"])

# Each folder may be used only by those before it.
LAYERS = [
    "web",
    "rpc",
    "tenant",
    "engine",
    "machine",
    "access",
    "store",
    "config",
    "check",
]

[package_group(
    name = "above_" + layer,
    includes = ["//:tests"],
    packages = ["//server/daemon"] + ["//server/daemon/" + user for user in LAYERS[:index]],
) for index, layer in enumerate(LAYERS)]

cc_binary(
    name = "weftd",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    linkopts = ["-lcrypto"],
    deps = [
        "//base:log",
        "//base:subprocess",
        "//base:unique_fd",
        "//base:version",
        "//server/daemon/access:tls",
        "//server/daemon/config",
        "//server/daemon/machine",
        "//server/daemon/rpc",
        "//server/daemon/rpc:handlers",
        "//server/daemon/rpc:socket",
        "//server/daemon/web:site",
        "//server/sandbox",
        "@env//:absl",
        "@env//:cli11",
    ],
)
