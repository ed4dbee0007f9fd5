load("//tools:cc.bzl", "cc_binary", "cc_library", "cc_test")
load("//tools:embed.bzl", "embed_files")

package(default_visibility = [
    "//:tests",
    "//server/daemon:__subpackages__",
])

embed_files(
    name = "prelude",
    srcs = glob(["prelude/**/*.h"]) + ["//server/protocol:cpu_abi.h"],
    function = "PreludeFiles",
    strip_prefix = "",
)

# Reads modules' and bodies' C++ source.
cc_library(
    name = "source",
    srcs = glob(
        ["source/*.cc"],
        exclude = ["source/*_test.cc"],
    ),
    hdrs = glob(["source/*.h"]),
    deps = [
        "//base:cpp_tokens",
        "//base:digest",
        "//core/plan",
        "@env//:absl",
    ],
)

# PTX as data. This and the next four run only in weft-compile.
cc_library(
    name = "ptx",
    srcs = glob(
        ["ptx/*.cc"],
        exclude = ["ptx/*_test.cc"],
    ),
    hdrs = glob(["ptx/*.h"]),
    visibility = ["//:tests"],
    deps = ["@env//:absl"],
)

cc_library(
    name = "analysis",
    srcs = glob(
        ["analysis/*.cc"],
        exclude = ["analysis/*_test.cc"],
    ),
    hdrs = glob(["analysis/*.h"]),
    visibility = ["//:tests"],
    deps = [
        ":ptx",
        "//base:status_macros",
        "//core/graph",
        "//server/protocol:toolchain",
    ],
)

cc_library(
    name = "rewrite",
    srcs = glob(
        ["rewrite/*.cc"],
        exclude = ["rewrite/*_test.cc"],
    ),
    hdrs = glob(["rewrite/*.h"]),
    visibility = ["//:tests"],
    deps = [
        ":analysis",
        "//server/protocol:compiler_messages",
        "//server/protocol:toolchain",
    ],
)

# Turns PTX into CUDA C++, for specialised kernels.
cc_library(
    name = "lift",
    srcs = glob(
        ["lift/*.cc"],
        exclude = ["lift/*_test.cc"],
    ),
    hdrs = glob(["lift/*.h"]),
    visibility = ["//:tests"],
    deps = [":rewrite"],
)

# Turns PTX into C++, for the CPU.
cc_library(
    name = "translate",
    srcs = glob(
        ["translate/*.cc"],
        exclude = ["translate/*_test.cc"],
    ),
    hdrs = glob(["translate/*.h"]),
    visibility = ["//:tests"],
    deps = [
        ":analysis",
        "//core/memory:range_allocator",
        "//server/protocol:compiler_messages",
        "//server/protocol:cpu_abi",
    ],
)

# Writes the source that is compiled.
cc_library(
    name = "emit",
    srcs = glob(["emit/*.cc"]),
    hdrs = glob(["emit/*.h"]),
    deps = [
        ":source",
        "//base:digest",
        "//server/protocol:compiler_messages",
        "//server/protocol:toolchain",
    ],
)

cc_library(
    name = "files",
    srcs = ["files.cc"],
    hdrs = ["files.h"],
    deps = [
        "//base:status_macros",
        "//server/protocol:message_channel",
    ],
)

# The driver and its cache, which run in weftd.
cc_library(
    name = "compiler",
    srcs = glob(
        ["*.cc"],
        exclude = [
            "*_test.cc",
            "files.*",
            "testing.*",
        ],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = [
            "files.*",
            "testing.*",
        ],
    ),
    deps = [
        ":emit",
        ":files",
        ":prelude",
        ":source",
        ":type_code",
        "//base:digest",
        "//base:memory_limit",
        "//base:scalar",
        "//base:subprocess",
        "//core/footprint",
        "//core/memory:range_allocator",
        "//core/plan",
        "//server/protocol:archive",
        "//server/protocol:code",
        "//server/protocol:compiler_messages",
        "//server/protocol:toolchain",
        "//server/sandbox",
        "@env//:boost_headers",
    ],
)

cc_library(
    name = "translated_prelude",
    testonly = True,
    hdrs = glob(["prelude/translated/*.h"]),
)

cc_library(
    name = "type_code",
    hdrs = ["prelude/type_code.h"],
)

cc_binary(
    name = "weft-compile",
    srcs = glob(["program/*"]),
    deps = [
        ":emit",
        ":files",
        ":lift",
        ":rewrite",
        ":translate",
        "//core/graph",
        "//server/protocol:toolchain",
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
        "//server/worker/backend/cpu/grid",
        "@env//:gtest",
    ],
)

[cc_test(
    name = source.removesuffix(".cc").split("/")[-1],
    srcs = [source],
    deps = [
        ":lift",
        ":rewrite",
        ":testing",
        ":translated_prelude",
        "//server/worker/backend/cpu/grid",
        "@env//:gtest_main",
    ],
) for source in glob(["**/*_test.cc"])]

filegroup(
    name = "test_kernels",
    testonly = True,
    srcs = glob(["testdata/*.cu"]),
)
