load("//tools:cc.bzl", "cc_library", "cc_test")
load("//tools:embed.bzl", "embed_files")

package(default_visibility = ["//:client_users"])

cc_library(
    name = "syntax",
    srcs = [
        "document.cc",
        "expression.cc",
    ],
    hdrs = [
        "document.h",
        "expression.h",
    ],
    deps = [
        "//base:text",
        "//base:yaml",
        "//client/formats",
        "//client/transport:values",
        "//proto:messages",
        "@env//:absl",
    ],
)

cc_library(
    name = "jobfile",
    srcs = [
        "data.cc",
        "job_file.cc",
        "loading.cc",
        "loading.h",
        "modules.cc",
        "modules.h",
        "scope.cc",
        "scope.h",
        "tasks.cc",
        "tasks.h",
        "values.cc",
        "values.h",
        "work.cc",
        "work.h",
    ],
    hdrs = ["job_file.h"],
    deps = [
        ":syntax",
        "//base:cpp_tokens",
        "//base:status_macros",
        "//client/formats",
        "//client/transport:values",
        "//proto:messages",
        "@env//:absl",
    ],
)

embed_files(
    name = "schema",
    srcs = ["job.schema.json"],
    function = "SchemaFiles",
)

cc_test(
    name = "jobfile_test",
    size = "small",
    srcs = [
        "expression_test.cc",
        "job_file_test.cc",
    ],
    deps = [
        ":jobfile",
        ":syntax",
        "//client/formats",
        "//client/transport:local_daemon",
        "//client/transport:values",
        "@env//:absl",
        "@env//:gtest_main",
        "@env//:protobuf",
    ],
)
