load("//tools:cc.bzl", "cc_library")

package(default_visibility = ["//server/daemon:above_tenant"])

cc_library(
    name = "errors",
    srcs = ["errors.cc"],
    hdrs = ["errors.h"],
    deps = [
        "//core/footprint",
        "//core/graph",
        "//proto:messages",
        "//server/daemon/config:policy",
    ],
)

cc_library(
    name = "tenant",
    srcs = glob(
        ["*.cc"],
        exclude = ["errors.*"],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = ["errors.*"],
    ),
    deps = [
        ":errors",
        "//base:log",
        "//core/graph",
        "//proto:messages",
        "//server/compiler",
        "//server/daemon/check",
        "//server/daemon/check:names",
        "//server/daemon/check:structure_key",
        "//server/daemon/check:values",
        "//server/daemon/config:policy",
        "//server/daemon/engine",
        "//server/daemon/engine:event_loop",
        "//server/daemon/machine",
        "//server/daemon/machine:usage",
        "//server/daemon/store:state_messages",
        "//server/daemon/store:tenant_store",
        "//server/daemon/store:usage_log",
        "//server/protocol:trace_span",
        "//server/protocol:turn_page",
        "//server/protocol:worker",
    ],
)
