"""The C++ toolchains: the environment's GCC, and Clang with sanitizers on GCC's libraries."""

load("@bazel_tools//tools/build_defs/cc:action_names.bzl", "ACTION_NAMES")
load("@bazel_tools//tools/cpp:cc_toolchain_config_lib.bzl", "feature", "flag_group", "flag_set", "tool_path")

COMPILE_FLAGS = [
    "-std=c++23",
    "-O2",
    # As the libraries were built: the ABI of Abseil depends on it. Use ABSL_CHECK for invariants.
    "-DNDEBUG",
    "-pipe",
    "-fstack-protector-strong",
    # All code is position-independent, which would otherwise forbid inlining within a file.
    "-fno-semantic-interposition",
    "-fno-plt",
    # A fused multiply-add rounds differently, and results must repeat bit for bit.
    "-ffp-contract=off",
    "-Wall",
    "-Wextra",
    "-Werror",
    "-Wno-missing-field-initializers",
    "-Wno-sign-compare",
    "-Wno-maybe-uninitialized",
    # Keeps the paths of @env's headers relative, as Bazel declared them.
    "-fno-canonical-system-headers",
]

_LINK_FLAGS = ["-pthread", "-fuse-ld=mold", "-Wl,-z,relro"]

SANITIZERS = {
    "asan": ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-D_GLIBCXX_ASSERTIONS"],
    "tsan": ["-fsanitize=thread"],
}

def _clang_flags(prefix, sanitizer):
    return SANITIZERS[sanitizer] + [
        "--no-default-config",
        "--target=x86_64-conda-linux-gnu",
        "--gcc-toolchain=" + prefix,
        "--sysroot=" + prefix + "/x86_64-conda-linux-gnu/sysroot",
    ]

def sanitized_compile_flags(prefix, sanitizer):
    return _clang_flags(prefix, sanitizer) + [
        "-std=c++23",
        "-O1",
        "-DNDEBUG",
        "-ffp-contract=off",
        "-gline-tables-only",
        "-fno-omit-frame-pointer",
        # Warnings are the work of GCC and clang-tidy.
        "-w",
        # Later versions name some templates otherwise than GCC did in the libraries.
        "-fclang-abi-compat=17",
        "-isystem" + prefix + "/include",
        "-include",
        "tools/sanitize/plain_libraries.h",
    ]

def _flags(name, actions, flags):
    return feature(
        name = name,
        enabled = True,
        flag_sets = [flag_set(actions = actions, flag_groups = [flag_group(flags = flags)])],
    )

def _toolchain_config_impl(ctx):
    prefix = ctx.attr.prefix
    binutils = prefix + "/bin/x86_64-conda-linux-gnu-"
    links = [
        ACTION_NAMES.cpp_link_executable,
        ACTION_NAMES.cpp_link_dynamic_library,
        ACTION_NAMES.cpp_link_nodeps_dynamic_library,
    ]

    # This GCC searches the environment's include/ and lib/ by itself, and sets the run path.
    compiler = binutils + "g++"
    compile_flags = COMPILE_FLAGS
    link_flags = _LINK_FLAGS + ["-B" + prefix + "/bin"]
    includes = [prefix]
    if ctx.attr.sanitizer:
        compiler = ctx.attr.clang_prefix + "/bin/clang++-22"
        compile_flags = sanitized_compile_flags(prefix, ctx.attr.sanitizer)
        link_flags += _clang_flags(prefix, ctx.attr.sanitizer) + [
            "-L" + prefix + "/lib",
            "-Wl,-rpath," + prefix + "/lib",
        ]
        includes.append(ctx.attr.clang_prefix)
    return cc_common.create_cc_toolchain_config_info(
        ctx = ctx,
        toolchain_identifier = ctx.label.name,
        compiler = "clang" if ctx.attr.sanitizer else "gcc",
        target_cpu = "k8",
        target_libc = "glibc",
        target_system_name = "x86_64-conda-linux-gnu",
        cxx_builtin_include_directories = includes,
        tool_paths = [tool_path(name = "gcc", path = compiler)] + [
            tool_path(name = tool, path = binutils + tool)
            for tool in ["ar", "cpp", "gcov", "ld", "nm", "objcopy", "objdump", "strip"]
        ],
        features = [
            feature(name = "supports_pic", enabled = True),
            _flags("default_compile_flags", [ACTION_NAMES.cpp_compile], compile_flags),
            _flags("default_link_flags", links, link_flags),
        ],
    )

_toolchain_config = rule(
    implementation = _toolchain_config_impl,
    attrs = {
        "clang_prefix": attr.string(),
        "prefix": attr.string(),
        "sanitizer": attr.string(doc = "A key of SANITIZERS, or nothing for GCC."),
    },
    provides = [CcToolchainConfigInfo],
)

def conda_toolchain(name, files, sanitizer = "", **prefixes):
    """Declares the toolchain NAME, for the platform of `sanitizer` or else for any.

    Args:
      name: what to register.
      files: those on which each compilation depends.
      sanitizer: a key of SANITIZERS, or nothing for GCC.
      **prefixes: the environments that hold the compilers.
    """
    _toolchain_config(name = name + "_config", sanitizer = sanitizer, **prefixes)
    native.filegroup(name = name + "_files", srcs = files)

    # buildifier: disable=native-cc-toolchain
    native.cc_toolchain(
        name = name + "_cc",
        toolchain_config = name + "_config",
        **{
            kind + "_files": name + "_files"
            for kind in ["all", "compiler", "dwp", "linker", "objcopy", "strip"]
        }
    )
    native.toolchain(
        name = name,
        target_compatible_with = ["@weft//tools/sanitize:" + sanitizer] if sanitizer else [],
        toolchain = name + "_cc",
        toolchain_type = "@bazel_tools//tools/cpp:toolchain_type",
    )
