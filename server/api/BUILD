load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")
load("//tools:proto.bzl", "proto_messages")

package(default_visibility = ["//:server_users"])

cc_library(
    name = "socket",
    srcs = ["socket.cc"],
    hdrs = ["socket.h"],
    deps = [
        "//core/graph",
        "//server/base:unique_fd",
    ],
)

cc_library(
    name = "version",
    hdrs = ["version.h"],
)

cc_library(
    name = "errors",
    srcs = ["errors.cc"],
    hdrs = ["errors.h"],
    deps = [
        "//core/graph",
        "//proto:messages",
    ],
)

# All that the service does, in terms of messages.
cc_library(
    name = "handlers",
    srcs = [
        "data_catalog.cc",
        "data_handlers.cc",
        "event_log.cc",
        "graph_catalog.cc",
        "job_handlers.cc",
        "job_table.cc",
        "response_limits.h",
        "runnable_graph.cc",
        "tenant_handlers.cc",
    ],
    hdrs = [
        "call.h",
        "data_catalog.h",
        "event_log.h",
        "graph_catalog.h",
        "handlers.h",
        "job_table.h",
        "runnable_graph.h",
        "sessions.h",
        "tenant.h",
    ],
    deps = [
        ":errors",
        ":version",
        "//server/check",
        "//server/check:names",
        "//server/check:structure_key",
        "//server/check:values",
        "//server/compile:compiler",
        "//server/tenant:engine",
    ],
)

# Nothing calls it: being linked is what makes it known to reflection.
proto_messages(
    name = "health_descriptor",
    srcs = ["health.proto"],
    alwayslink = True,
)

cc_library(
    name = "server",
    srcs = [
        "reactor.h",
        "server.cc",
    ],
    hdrs = ["server.h"],
    deps = [
        ":errors",
        ":handlers",
        ":health_descriptor",
        ":socket",
        "//proto:service",
    ],
)

cc_test(
    name = "socket_test",
    size = "small",
    srcs = ["socket_test.cc"],
    deps = [
        ":socket",
        "@env//:gtest_main",
    ],
)
