load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//server/compiler:__pkg__", "//server/daemon:__subpackages__", "//server/worker:__pkg__", "//:tests",])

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
        "//core/graph",
        "//base:unique_fd",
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
        "//base:memory_limit",
        "//base:subprocess",
        "//server/protocol:code",
        "//base:log",
        "@env//:absl",
    ],
)
