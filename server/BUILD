load("@rules_cc//cc:defs.bzl", "cc_binary")

package(default_visibility = ["//:server_users"])

cc_binary(
    name = "weftd",
    srcs = ["main.cc"],
    deps = [
        "//server/api:server",
        "//server/api:socket",
        "//server/api:version",
        "//server/compile:compiler",
        "//server/keeper",
        "@env//:cli11",
        "@env//:spdlog",
    ],
)
