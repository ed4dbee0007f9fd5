load("//tools:cc.bzl", "cc_library")

package(default_visibility = [
    "//:tests",
    "//server/compiler:__pkg__",
    "//server/daemon:__subpackages__",
    "//server/worker:__pkg__",
])

# What a worker or a compiler does to itself.
cc_library(
    name = "enter",
    srcs = [
        "enter.cc",
        "file_rules.cc",
        "system_calls.cc",
    ],
    hdrs = [
        "enter.h",
        "file_rules.h",
        "system_calls.h",
    ],
    deps = [
        "//base:unique_fd",
        "//core/graph",
        "@env//:absl",
        "@env//:seccomp",
    ],
)

# weftd's side.
cc_library(
    name = "sandbox",
    srcs = [
        "sandbox.cc",
        "worker_directory.cc",
        "worker_directory.h",
        "worker_process.cc",
    ],
    hdrs = [
        "sandbox.h",
        "worker_process.h",
    ],
    deps = [
        ":enter",
        "//base:log",
        "//base:memory_limit",
        "//base:subprocess",
        "//server/protocol:code",
        "@env//:absl",
    ],
)
