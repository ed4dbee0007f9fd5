load("//tools:cc.bzl", "cc_binary", "cc_library")

# Each module, by the Python whose headers it is built with. nanobind can use the stable ABI only
# from 3.12 on.
MODULES = {
    "3.10": "weft_rings.cpython-310-x86_64-linux-gnu.so",
    "3.11": "weft_rings.cpython-311-x86_64-linux-gnu.so",
    "3.12": "weft_rings.abi3.so",
}

filegroup(
    name = "native",
    srcs = MODULES.values(),
    visibility = ["//visibility:public"],
)

cc_library(
    name = "shared_reader",
    srcs = ["shared_reader.cc"],
    hdrs = ["shared_reader.h"],
    copts = ["-fvisibility=hidden"],
    deps = [
        "//base:unique_fd",
        "//client/transport:ring_client",
    ],
)

[cc_binary(
    name = module,
    srcs = ["module.cc"],
    copts = ["-fvisibility=hidden"],
    linkopts = [
        # The process may have loaded an older libstdc++ already.
        "-static-libstdc++",
        "-Wl,--gc-sections",
        "-Wl,--version-script,$(location exports.lds)",
    ],
    linkshared = True,
    deps = [
        "exports.lds",
        ":shared_reader",
        "@env//:nanobind_" + python,
    ],
) for python, module in MODULES.items()]
