load("//tools:cc.bzl", "cc_library")
load("//tools:toolchain.bzl", "SANITIZERS")

package(default_visibility = ["//visibility:public"])

exports_files(["plain_libraries.h"])

# A sanitizer is a platform, so that the tools of the build are made without it.
constraint_setting(name = "sanitizer")

constraint_setting(name = "sanitized")

constraint_value(
    name = "any",
    constraint_setting = ":sanitized",
)

[constraint_value(
    name = sanitizer,
    constraint_setting = ":sanitizer",
) for sanitizer in SANITIZERS]

[platform(
    name = sanitizer + "_platform",
    constraint_values = [
        ":any",
        ":" + sanitizer,
    ],
) for sanitizer in SANITIZERS]

cc_library(
    name = "settings",
    srcs = ["settings.cc"],
    copts = ["-fno-sanitize=all"],  # The sanitizers call it as they start.
    linkopts = ["-Wl,--wrap=clone,--wrap=setrlimit"],
    alwayslink = True,
)

cc_library(
    name = "ordering",
    srcs = [
        "mutex.cc",
        "original.h",
        "server_calls.cc",
        "tasks.cc",
    ],
    deps = ["@env//:absl"],
    alwayslink = True,
)

# What each sanitized program links.
cc_library(
    name = "runtime",
    deps = [":settings"] + select({
        ":tsan": [":ordering"],
        "//conditions:default": [],
    }),
)
