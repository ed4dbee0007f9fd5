load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//:server_users"])

cc_library(
    name = "daemon",
    srcs = [
        "daemon.cc",
        "start_machine.cc",
        "start_machine.h",
        "supervisor.cc",
        "supervisor.h",
    ],
    hdrs = ["daemon.h"],
    deps = [
        "//proto/local:unique_fd",
        "//server/access:tls",
        "//server/api:handlers",
        "//server/api:server",
        "//server/api:socket",
        "//server/base:subprocess",
        "//server/config",
        "//server/local",
        "//server/log",
        "//server/sandbox",
        "//server/tenant:engine",
        "//server/web:site",
    ],
)
