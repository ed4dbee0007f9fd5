workspace(name = "weft")

load("//tools:environment.bzl", "conda_environment")

conda_environment(name = "env")

# The first that fits is taken, and GCC fits every platform.
register_toolchains(
    "@env//:asan",
    "@env//:tsan",
    "@env//:gcc",
)
