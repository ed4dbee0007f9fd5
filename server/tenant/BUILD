load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

package(default_visibility = ["//:server_users"])

cc_library(
    name = "event_loop",
    srcs = ["event_loop.cc"],
    hdrs = ["event_loop.h"],
    deps = [
        "//proto/local",
        "@env//:absl",
        "@env//:boost_headers",
    ],
)

cc_library(
    name = "engine",
    srcs = [
        "auditor.cc",
        "blame.cc",
        "catalogue.cc",
        "data_operations.cc",
        "dispatcher.cc",
        "engine.cc",
        "event_waits.cc",
        "evictor.cc",
        "finisher.cc",
        "flights.cc",
        "guards.cc",
        "host_array.cc",
        "job_queue.cc",
        "ledger.cc",
        "loader.cc",
        "loans.cc",
        "machine.cc",
        "memory.cc",
        "outfit.cc",
        "plan_cache.cc",
        "reports.cc",
        "run_preparer.cc",
        "snapshots.cc",
        "spare_workers.cc",
        "stopped_values.cc",
        "stopper.cc",
        "suspender.cc",
        "transfers.cc",
        "waits.cc",
        "worker_link.cc",
    ],
    hdrs = [
        "agenda.h",
        "auditor.h",
        "backing.h",
        "blame.h",
        "catalogue.h",
        "data_operations.h",
        "dispatcher.h",
        "engine.h",
        "event_waits.h",
        "evictor.h",
        "finisher.h",
        "flights.h",
        "guards.h",
        "host_array.h",
        "job.h",
        "job_queue.h",
        "ledger.h",
        "loader.h",
        "loans.h",
        "machine.h",
        "memory.h",
        "outfit.h",
        "parts.h",
        "plan_cache.h",
        "reports.h",
        "run_preparer.h",
        "snapshots.h",
        "spare_workers.h",
        "stopped_values.h",
        "stopper.h",
        "suspender.h",
        "transfers.h",
        "waits.h",
        "worker_link.h",
    ],
    deps = [
        ":event_loop",
        ":policy",
        ":usage",
        "//core/plan:planner",
        "//core/schedule",
        "//server/base:heap",
        "//server/base:mapping",
        "//server/base:memory_limit",
        "//server/base:progress_word",
        "//server/base:subprocess",
        "//server/compile:code",
        "//server/keeper",
        "//server/sandbox",
        "//server/turns",
        "//server/worker:channels",
        "@env//:absl",
        "@env//:spdlog",
    ],
)

cc_library(
    name = "policy",
    hdrs = ["policy.h"],
    deps = ["@env//:absl"],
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
        ":policy",
        "//core/memory:heap_budget",
        "//server/base:heap",
        "@env//:absl",
    ],
)

cc_test(
    name = "ledger_test",
    size = "small",
    srcs = ["ledger_test.cc"],
    deps = [
        ":engine",
        "@env//:absl",
        "@env//:gtest_main",
    ],
)

cc_test(
    name = "meter_test",
    size = "small",
    srcs = ["meter_test.cc"],
    deps = [
        ":usage",
        "@env//:gtest_main",
    ],
)
