load("//tools:programs.bzl", "program_directory")

exports_files(["environment-bench.yml"])

# What WEFT_PROGRAM_DIR names, in tests and under ./dev.
program_directory(
    name = "programs",
    programs = [
        "//client/cli:weft",
        "//client/library:libweft.so",
        "//server/daemon:weftd",
        "//server/compiler:weft-compile",
        "//server/devices:weft-keeper",
        "//server/worker:weft-worker",
    ],
    visibility = ["//visibility:public"],
)

# The arrows of the architecture. A package's default_visibility names those that may use it, and
# docs/contributors/architecture.md lists them. client/cli sees only the public C++ library and base/.

package_group(
    name = "all_but_core",
    packages = [
        "-//core/...",
        "//...",
    ],
)

package_group(
    name = "proto_users",
    includes = [":client_users"],
    packages = [
        "//proto",
        "//server/daemon/...",
        "//tools/precompiled",
    ],
)

package_group(
    name = "core_users",
    includes = [":tests"],
    packages = [
        "//core/...",
        "//server/...",
    ],
)

package_group(
    name = "client_users",
    includes = [":tests"],
    packages = [
        "-//client/cli",
        "//client/...",
    ],
)

# These see everything.
package_group(
    name = "tests",
    packages = [
        "//",
        "//bench/...",
        "//examples/...",
        "//tests/...",
    ],
)
