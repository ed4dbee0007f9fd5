load("//tools:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//server/daemon:above_machine"])

cc_library(
    name = "heap",
    srcs = select({
        "//tools/sanitize:any": ["sanitized_heap.cc"],
        "//conditions:default": ["heap.cc"],
    }),
    hdrs = ["heap.h"],
    deps = select({
        "//tools/sanitize:any": [],
        "//conditions:default": [
            "//core/memory:heap_budget",
            "@env//:tcmalloc",
        ],
    }),
)

cc_library(
    name = "usage",
    srcs = [
        "meter.cc",
        "usage.cc",
    ],
    hdrs = [
        "meter.h",
        "usage.h",
    ],
    deps = [
        ":heap",
        "//core/memory:heap_budget",
        "//server/daemon/config:policy",
        "@env//:absl",
    ],
)

cc_library(
    name = "machine",
    srcs = [
        "device_turns.cc",
        "device_turns.h",
        "ledger.cc",
        "machine.cc",
        "spare_workers.cc",
        "turns.cc",
    ],
    hdrs = [
        "ledger.h",
        "machine.h",
        "spare_workers.h",
        "turns.h",
    ],
    deps = [
        ":heap",
        ":usage",
        "//base:mapping",
        "//base:memory_limit",
        "//base:subprocess",
        "//core/graph",
        "//core/schedule:fair_share",
        "//server/daemon/config:policy",
        "//server/devices:device_manager",
        "//server/protocol:turn_page",
        "//server/protocol:worker_channels",
        "//server/sandbox",
        "@env//:absl",
        "@env//:spdlog",
    ],
)

cc_test(
    name = "machine_test",
    size = "small",
    srcs = [
        "ledger_test.cc",
        "meter_test.cc",
    ],
    deps = [
        ":machine",
        "@env//:gtest_main",
    ],
)
