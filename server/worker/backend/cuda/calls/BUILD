load("//tools:cc.bzl", "cc_library", "cc_test")
load("//tools:embed.bzl", "embed_files")

package(default_visibility = [
    "//:tests",
    "//server/worker:__subpackages__",
])

COMPILER = "//server/worker/backend/cuda/device:compile_to_ptx"

MODULES = [
    "batches",
    "matrices",
    "moves",
    "scan",
    "select",
    "sort",
]

[genrule(
    name = module + "_ptx",
    srcs = [
        module + ".cu",
        "batch_arguments.h",
        "kernel.cuh",
        "kernel_arguments.h",
    ],
    outs = [module + ".ptx"],
    cmd = "$(execpath {}) $(execpath {}.cu) $@".format(COMPILER, module),
    tools = [COMPILER],
) for module in MODULES]

embed_files(
    name = "ptx",
    srcs = [module + ".ptx" for module in MODULES],
    function = "CallPtx",
)

cc_library(
    name = "calls",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = [
            "*_test.cc",
            "calls.h",
        ],
    ),
    hdrs = ["calls.h"],
    deps = [
        ":ptx",
        "//core/plan",
        "//server/devices/cuda:gpu",
        "//server/protocol:code",
        "//server/worker/backend:call_addresses",
        "//server/worker/backend/calls:common",
        "//server/worker/backend/cuda/include:capture",
    ],
    alwayslink = True,  # Each routine registers itself.
)

cc_test(
    name = "library_test",
    srcs = ["library_test.cc"],
    deps = [
        ":calls",
        "@env//:gtest_main",
    ],
)
