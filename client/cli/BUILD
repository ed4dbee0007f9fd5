load("@rules_cc//cc:defs.bzl", "cc_binary")

cc_binary(
    name = "weft",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    # For a copy of //:programs, which has the library beside it.
    linkopts = ["-Wl,-rpath,$$ORIGIN"],
    visibility = ["//:top"],
    deps = [
        "//client/library:weft",
        "//base:text",
        "//base:version",
        "@env//:absl",
        "@env//:cli11",
    ],
)
