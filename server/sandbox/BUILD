load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//:server_users"])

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
        "//proto/local:unique_fd",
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
        "//server/base:memory_limit",
        "//server/base:subprocess",
        "//server/compile:code",
        "//server/log",
        "@env//:absl",
    ],
)
