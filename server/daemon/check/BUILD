load("//tools:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//server/daemon:above_check"])

cc_library(
    name = "names",
    srcs = ["names.cc"],
    hdrs = ["names.h"],
    deps = [
        "//base:text",
        "@env//:absl",
    ],
)

cc_library(
    name = "values",
    srcs = ["values.cc"],
    hdrs = ["values.h"],
    deps = [
        ":names",
        "//base:scalar",
        "//core/graph",
        "//proto:messages",
    ],
)

cc_library(
    name = "structure_key",
    srcs = ["structure_key.cc"],
    hdrs = ["structure_key.h"],
    deps = [
        "//core/graph",
        "@env//:boost_headers",
    ],
)

cc_library(
    name = "packed_tasks",
    srcs = ["packed_tasks.cc"],
    hdrs = [
        "packed_tasks.h",
        "wire_fields.h",
    ],
    deps = [
        "//core/graph",
        "//core/memory:heap_budget",
        "//proto:messages",
    ],
)

cc_library(
    name = "check",
    srcs = [
        "builder.cc",
        "builder.h",
        "calls/call_checker.cc",
        "calls/call_checker.h",
        "calls/factorisations.cc",
        "calls/products.cc",
        "calls/routines.cc",
        "calls/routines.h",
        "calls/sequences.cc",
        "calls/transforms.cc",
        "check.cc",
        "child.cc",
        "expressions.cc",
        "for_each.cc",
        "launch.cc",
        "like_tasks.cc",
        "like_tasks.h",
        "scope.cc",
        "scope.h",
        "slices.cc",
        "source.cc",
        "source.h",
        "task_checker.cc",
        "task_checker.h",
        "views.cc",
    ],
    hdrs = ["check.h"],
    deps = [
        ":names",
        ":packed_tasks",
        ":structure_key",
        ":values",
        "//core/memory:heap_budget",
        "//server/compiler:source",
    ],
)

cc_test(
    name = "packed_tasks_test",
    size = "small",
    srcs = [
        "like_tasks_test.cc",
        "packed_tasks_test.cc",
        "testing.h",
    ],
    deps = [
        ":check",
        ":packed_tasks",
        ":structure_key",
        "@env//:gtest_main",
    ],
)

cc_test(
    name = "check_test",
    size = "small",
    srcs = [
        "check_test.cc",
        "tasks_test.cc",
        "testing.h",
        "values_test.cc",
    ],
    deps = [
        ":check",
        ":names",
        ":structure_key",
        ":values",
        "@env//:gtest_main",
    ],
)
