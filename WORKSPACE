workspace(name = "weft")

load("//tools:environment.bzl", "conda_environment")

local_repository(
    name = "rules_cc",
    path = "tools/bazel/rules_cc",
)

conda_environment(name = "env")

register_toolchains("@env//:toolchain")
