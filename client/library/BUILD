load("//tools:cc.bzl", "cc_binary", "cc_library", "cc_test")

package(default_visibility = ["//:client_users"])

PUBLIC_HEADERS = glob(["include/weft/*.h"])

# The library as its users have it: the public headers, and what libweft.so exports.
cc_library(
    name = "weft",
    srcs = [":libweft.so"],
    hdrs = PUBLIC_HEADERS,
    includes = ["include"],
    visibility = ["//visibility:public"],
)

cc_library(
    name = "library",
    srcs = [
        "client.cc",
        "daemon.cc",
        "graph.cc",
        "graph_state.cc",
        "graph_state.h",
        "internals.h",
        "job.cc",
        "job_file.cc",
        "job_stream.h",
        "messages.cc",
        "messages.h",
        "origins.cc",
        "origins.h",
        "session.cc",
        "session.h",
        "tasks.cc",
        "trace.cc",
        "unreported_failures.cc",
        "unreported_failures.h",
        "value.cc",
        "views.cc",
        "wire.h",
    ],
    hdrs = PUBLIC_HEADERS,
    includes = ["include"],
    linkopts = ["-ldl"],
    deps = [
        "//base:socket_path",
        "//base:text",
        "//client/formats",
        "//client/jobfile",
        "//client/jobfile:schema",
        "//client/transport:connection",
        "//client/transport:local_daemon",
        "@env//:absl",
        "@env//:json",
    ],
    alwayslink = True,
)

cc_binary(
    name = "libweft.so",
    linkopts = [
        # With its own Protobuf, its messages don't clash with a program's generated stubs.
        "-l:libprotobuf.a",
        "-Wl,-soname,libweft.so",
        "-Wl,--version-script,$(location exports.lds)",
    ],
    linkshared = True,
    deps = [
        "exports.lds",
        ":library",
    ],
)

cc_test(
    name = "library_test",
    size = "small",
    srcs = [
        "session_test.cc",
        "value_test.cc",
    ],
    deps = [
        ":library",
        "//base:text",
        "//client/transport:local_daemon",
        "@env//:gtest_main",
    ],
)
