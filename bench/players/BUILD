load("//bench:nvcc.bzl", "nvcc_binary")
load("//tools:cc.bzl", "cc_binary")
load("//tools:embed.bzl", "embed_files")

package(default_visibility = ["//bench:__pkg__"])

embed_files(
    name = "kernel_source",
    srcs = ["kernel.cu"],
    function = "KernelSource",
)

cc_binary(
    name = "on_weft",
    srcs = [
        "on_weft.cc",
        "player.h",
    ],
    deps = [
        ":kernel_source",
        "//client/transport:connection",
    ],
)

nvcc_binary(
    name = "on_cuda",
    src = "on_cuda.cu",
    hdrs = [
        "kernel.cu",
        "player.h",
    ],
)
