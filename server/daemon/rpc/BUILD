load("//tools:cc.bzl", "cc_library", "cc_test")
load("//tools:proto.bzl", "proto_messages")

package(default_visibility = ["//server/daemon:above_rpc"])

cc_library(
    name = "socket",
    srcs = ["socket.cc"],
    hdrs = ["socket.h"],
    deps = [
        "//base:socket_path",
        "//base:unique_fd",
        "//core/graph",
        "//server/daemon/config",
    ],
)

cc_library(
    name = "requests",
    srcs = ["requests.cc"],
    hdrs = ["requests.h"],
    deps = [
        "//core/graph",
        "//proto:messages",
        "//server/daemon/check",
        "//server/daemon/check:packed_tasks",
        "//server/daemon/machine:usage",
    ],
)

# What each call does, in terms of messages.
cc_library(
    name = "handlers",
    srcs = [
        "admin_handlers.cc",
        "authenticator.cc",
        "claims.cc",
        "data_handlers.cc",
        "explain_handlers.cc",
        "job_handlers.cc",
        "shared_memory.cc",
        "stats.cc",
        "status_handlers.cc",
        "tenant_handlers.cc",
    ],
    hdrs = [
        "authenticator.h",
        "caller.h",
        "claims.h",
        "dispatch.h",
        "handlers.h",
        "rpcs.h",
        "shared_memory.h",
        "stats.h",
    ],
    deps = [
        "//base:channels",
        "//base:log",
        "//base:unique_fd",
        "//base:version",
        "//core/explain",
        "//core/graph",
        "//proto:messages",
        "//server/daemon/access:roster",
        "//server/daemon/access:tokens",
        "//server/daemon/check:names",
        "//server/daemon/check:values",
        "//server/daemon/engine",
        "//server/daemon/machine",
        "//server/daemon/tenant",
        "//server/protocol:device_manager",
    ],
)

proto_messages(
    name = "health_messages",
    srcs = ["health.proto"],
)

# The transports: gRPC, and rings in shared memory.
cc_library(
    name = "rpc",
    srcs = [
        "connection.cc",
        "connection.h",
        "health.cc",
        "health.h",
        "inflate.cc",
        "inflate.h",
        "reactor.cc",
        "reactor.h",
        "ring_calls.cc",
        "ring_calls.h",
        "server.cc",
        "service.cc",
        "service.h",
        "side_sockets.cc",
        "strangers.cc",
        "strangers.h",
        "wire.cc",
        "wire.h",
    ],
    hdrs = [
        "server.h",
        "side_sockets.h",
    ],
    linkopts = ["-lz"],
    deps = [
        ":handlers",
        ":health_messages",
        ":requests",
        ":socket",
        "//base:channels",
        "//base:log",
        "//base:unique_fd",
        "//core/graph",
        "//core/memory:heap_budget",
        "//server/daemon/access:tls",
        "//server/daemon/config",
        "//server/daemon/engine:event_loop",
        "//server/daemon/machine:usage",
        "//server/daemon/tenant:errors",
        "@env//:boost_headers",
        "@env//:grpc",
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
