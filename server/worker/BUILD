load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

package(default_visibility = ["//:server_users"])

cc_library(
    name = "trace_span",
    hdrs = ["trace_span.h"],
    deps = ["//core/graph"],
)

cc_library(
    name = "protocol",
    hdrs = ["protocol.h"],
    deps = [
        ":trace_span",
        "//core/memory:slab",
        "//core/plan",
        "//core/schedule:ticket",
        "//server/compile:code",
    ],
)

cc_library(
    name = "channels",
    srcs = ["channels.cc"],
    hdrs = ["channels.h"],
    deps = [
        ":protocol",
        "//server/base:archive",
        "//server/base:channel",
    ],
)

cc_library(
    name = "serve",
    srcs = [
        "followed_job.cc",
        "job_table.cc",
        "serve.cc",
        "slab_table.cc",
    ],
    hdrs = [
        "followed_job.h",
        "heap.h",
        "job_table.h",
        "serve.h",
        "slab_table.h",
    ],
    deps = [
        ":channels",
        "//server/backend",
        "//server/backend:program",
        "//server/backend/cpu:crash",
        "//server/base:progress_word",
        "//server/turns:pacer",
    ],
)

cc_binary(
    name = "weft-worker",
    srcs = ["main.cc"],
    deps = [
        ":serve",
        "//server/backend:devices",
        "//server/backend/cpu",
        "//server/backend/cuda",
        "//server/sandbox:enter",
        "@env//:cli11",
        "@env//:spdlog",
    ],
)

cc_test(
    name = "worker_test",
    srcs = [
        "jobs_test.cc",
        "loops_test.cc",
        "steps_test.cc",
    ],
    tags = ["gpu"],
    deps = [
        "//server/worker/testing:rig",
        "@env//:gtest_main",
    ],
)
