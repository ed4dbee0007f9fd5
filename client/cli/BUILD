load("//tools:cc.bzl", "cc_binary")

cc_binary(
    name = "weft",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    # For a copy of //:programs, which has the library beside it.
    linkopts = ["-Wl,-rpath,$$ORIGIN"],
    visibility = ["//:tests"],
    deps = [
        "//base:text",
        "//base:version",
        "//client/library:weft",
        "@env//:absl",
        "@env//:cli11",
    ],
)
