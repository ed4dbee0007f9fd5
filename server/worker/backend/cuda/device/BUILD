load("//tools:cc.bzl", "cc_binary", "cc_library")
load("//tools:embed.bzl", "embed_files")

package(default_visibility = [
    "//:tests",
    "//server/worker:__subpackages__",
])

MODULES = [
    "control",
    "launch",
    "steps",
    "completion_counter",
]

cc_library(
    name = "abi",
    hdrs = ["abi.h"],
)

cc_binary(
    name = "compile_to_ptx",
    srcs = ["compile_to_ptx.cc"],
    copts = [],  # A build tool is compiled with other flags than the precompiled header.
    linkopts = ["-lnvrtc"],
    deps = ["@env//:cuda_headers"],
)

[genrule(
    name = module + "_ptx",
    srcs = [
        module + ".cu",
        "abi.h",
        "failure.cuh",
    ],
    outs = [module + ".ptx"],
    cmd = "$(execpath :compile_to_ptx) $(execpath {}.cu) $@".format(module),
    tools = [":compile_to_ptx"],
) for module in MODULES]

embed_files(
    name = "ptx",
    srcs = [module + ".ptx" for module in MODULES],
    function = "BuiltInPtx",
    strip_prefix = "server/worker/backend/cuda/device/",
)
