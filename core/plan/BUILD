load("//tools:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//:core_users"])

cc_library(
    name = "plan",
    srcs = [
        "plan.cc",
        "steps.cc",
    ],
    hdrs = [
        "arguments.h",
        "chain_table.h",
        "plan.h",
        "specialised_kernel.h",
        "steps.h",
        "tuning.h",
    ],
    deps = [
        "//core/graph",
        "@env//:absl",
    ],
)

cc_library(
    name = "devices",
    hdrs = ["devices.h"],
    deps = [":plan"],
)

cc_library(
    name = "cost",
    srcs = ["cost.cc"],
    hdrs = ["cost.h"],
    deps = [
        ":plan",
        "//core/graph",
    ],
)

cc_library(
    name = "request",
    srcs = ["pieces.cc"],
    hdrs = [
        "pieces.h",
        "request.h",
    ],
    deps = [
        ":plan",
        "//core/coherence:piece_state",
        "//core/memory:heap_budget",
        "//core/memory:range_allocator",
        "@env//:absl",
    ],
)

cc_library(
    name = "builder",
    srcs = [
        "builder.cc",
        "parts.cc",
        "scratch.cc",
        "segments.cc",
    ],
    hdrs = [
        "builder.h",
        "parts.h",
        "scratch.h",
        "segments.h",
    ],
    deps = [
        ":plan",
        "//core/coherence:piece_state",
        "//core/memory:heap_budget",
        "//core/memory:range_allocator",
        "@env//:absl",
    ],
)

cc_library(
    name = "planner",
    srcs = [
        "placement.cc",
        "planner.cc",
    ],
    hdrs = [
        "placement.h",
        "planner.h",
    ],
    deps = [
        ":cost",
        ":request",
        "//core/plan/lower",
        "//core/plan/passes",
        "//core/plan/specialise",
        "@env//:absl",
    ],
)

cc_test(
    name = "plan_test",
    srcs = [
        "allocations_test.cc",
        "planner_test.cc",
        "random_plans_test.cc",
    ],
    deps = [
        "//core/testing",
        "@env//:gtest_main",
    ],
)
