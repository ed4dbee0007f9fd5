load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")
load("//tools:proto.bzl", "proto_messages")

package(default_visibility = ["//:server_users"])

cc_library(
    name = "socket",
    srcs = ["socket.cc"],
    hdrs = ["socket.h"],
    deps = [
        "//core/graph",
        "//proto/local:unique_fd",
        "//server/config",
    ],
)

cc_library(
    name = "errors",
    srcs = ["errors.cc"],
    hdrs = ["errors.h"],
    deps = [
        "//core/graph",
        "//proto:messages",
        "//server/tenant:policy",
    ],
)

cc_library(
    name = "requests",
    srcs = ["requests.cc"],
    hdrs = ["requests.h"],
    deps = [
        "//core/graph",
        "//proto:messages",
        "//server/check",
        "//server/check:packed_tasks",
        "//server/tenant:usage",
    ],
)

# All that the service does, in terms of messages.
cc_library(
    name = "handlers",
    srcs = [
        "allowance.cc",
        "claims.cc",
        "commit_queue.cc",
        "data_catalog.cc",
        "disk.cc",
        "disk_share.cc",
        "event_log.cc",
        "figures.cc",
        "gate.cc",
        "graph_catalog.cc",
        "graph_origin.cc",
        "job_feed.cc",
        "job_records.cc",
        "job_records.h",
        "job_recovery.cc",
        "job_suspension.cc",
        "job_table.cc",
        "response_limits.h",
        "runnable_graph.cc",
        "saved_batch.h",
        "saved_batches.cc",
        "saved_data.cc",
        "saved_data_recovery.cc",
        "shared_memory.cc",
        "tenant.cc",
        "value_files.cc",
    ] + glob(["*_handlers.cc"]),
    hdrs = [
        "allowance.h",
        "call.h",
        "caller.h",
        "claims.h",
        "commit_queue.h",
        "data_catalog.h",
        "disk.h",
        "disk_share.h",
        "dispatch.h",
        "event_log.h",
        "figures.h",
        "gate.h",
        "graph_catalog.h",
        "graph_origin.h",
        "handlers.h",
        "job.h",
        "job_feed.h",
        "job_table.h",
        "rpcs.h",
        "runnable_graph.h",
        "saved_data.h",
        "sessions.h",
        "shared_memory.h",
        "tenant.h",
        "value_files.h",
    ],
    deps = [
        ":errors",
        "//core/explain",
        "//proto:version",
        "//proto/local",
        "//server/access:roster",
        "//server/access:tokens",
        "//server/check",
        "//server/check:names",
        "//server/check:structure_key",
        "//server/check:values",
        "//server/compile:compiler",
        "//server/log",
        "//server/store:state_messages",
        "//server/store:tenant_store",
        "//server/tenant:engine",
        "//server/trace",
    ],
)

proto_messages(
    name = "health_messages",
    srcs = ["health.proto"],
)

cc_library(
    name = "server",
    srcs = [
        "connection.cc",
        "connection.h",
        "health.cc",
        "health.h",
        "inflate.cc",
        "inflate.h",
        "reactor.cc",
        "reactor.h",
        "server.cc",
        "service.cc",
        "service.h",
        "strangers.cc",
        "strangers.h",
        "wire.cc",
        "wire.h",
    ],
    hdrs = ["server.h"],
    linkopts = ["-lz"],
    deps = [
        ":errors",
        ":handlers",
        ":health_messages",
        ":requests",
        ":socket",
        "//server/access:tls",
        "//server/config",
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
