load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")
load("//tools:embed.bzl", "embed_files")

package(default_visibility = ["//:server_users"])

cc_library(
    name = "code",
    hdrs = ["code.h"],
    deps = ["//core/graph"],
)

embed_files(
    name = "prelude",
    srcs = glob(["prelude/**/*.h"]) + [
        "type_code.h",
        "//server/backend/cpu/grid:abi.h",
    ],
    function = "PreludeFiles",
    strip_prefix = "",
)

cc_library(
    name = "toolchain",
    srcs = ["files.cc"],
    hdrs = [
        "files.h",
        "toolchain.h",
    ],
    deps = ["@env//:absl"],
)

NOT_PARTS = [
    "*_test.cc",
    "code.h",
    "compiler.*",
    "files.*",
    "main.cc",
    "nvrtc.*",
    "testing.*",
    "toolchain.h",
]

cc_library(
    name = "parts",
    srcs = glob(
        ["*.cc"],
        exclude = NOT_PARTS,
    ),
    hdrs = glob(
        ["*.h"],
        exclude = NOT_PARTS,
    ),
    visibility = ["//tests/fuzz:__pkg__"],
    deps = [
        ":code",
        ":prelude",
        ":toolchain",
        "//core/plan",
        "//server/base:archive",
        "//server/base:memory_limit",
        "//server/base:subprocess",
        "//server/sandbox",
        "@env//:boost_headers",
    ],
)

cc_library(
    name = "compiler",
    srcs = ["compiler.cc"],
    hdrs = ["compiler.h"],
    deps = [
        ":code",
        ":parts",
    ],
)

cc_binary(
    name = "weft-compile",
    srcs = [
        "main.cc",
        "nvrtc.cc",
        "nvrtc.h",
    ],
    deps = [
        ":toolchain",
        "//core/graph",
        "//server/sandbox:enter",
        "@env//:cuda_headers",
    ],
)

cc_library(
    name = "testing",
    testonly = True,
    srcs = ["testing.cc"],
    hdrs = ["testing.h"],
    data = glob(["testdata/*"]) + [":weft-compile"],
    visibility = ["//visibility:private"],
    deps = [
        ":compiler",
        "//server/backend/cpu/grid",
        "@env//:gtest",
    ],
)

[cc_test(
    name = source.removesuffix(".cc"),
    srcs = [source],
    deps = [
        ":testing",
        "@env//:gtest_main",
    ],
) for source in glob(["*_test.cc"])]

filegroup(
    name = "test_kernels",
    testonly = True,
    srcs = glob(["testdata/*.cu"]),
)
