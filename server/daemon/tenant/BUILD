load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//server/daemon:above_tenant"])

cc_library(
    name = "errors",
    srcs = ["errors.cc"],
    hdrs = ["errors.h"],
    deps = [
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
        "//server/compiler",
        "//server/daemon/check",
        "//server/daemon/check:names",
        "//server/daemon/check:structure_key",
        "//server/daemon/check:values",
        "//server/daemon/engine",
        "//server/daemon/store:state_messages",
        "//server/daemon/store:tenant_store",
    ],
)
