load("//tools:cc.bzl", "cc_library")

package(default_visibility = ["//server/daemon:above_web"])

cc_library(
    name = "http",
    srcs = ["http.cc"],
    hdrs = ["http.h"],
    linkopts = ["-lssl -lcrypto"],
    deps = [
        "//server/daemon/access:tls",
        "//server/daemon/config",
        "@env//:boost_headers",
    ],
)

cc_library(
    name = "views",
    srcs = [
        "metrics.cc",
        "pages.cc",
    ],
    hdrs = ["overview.h"],
    deps = [
        "//proto:messages",
        "@env//:prometheus",
    ],
)

cc_library(
    name = "site",
    srcs = ["site.cc"],
    hdrs = ["site.h"],
    deps = [
        ":http",
        ":views",
        "//base:digest",
        "//core/explain",
        "//server/daemon/rpc:handlers",
    ],
)
