"""The project's C++ rules, which every BUILD file loads in place of Bazel's own.

They wrap the native rules. Each source gets a precompiled header, and each sanitized program gets
the sanitizers' settings. Labels name @weft because the repository @env uses these macros too.
"""

_USERS_OF_MESSAGES = ("bench", "client", "proto", "server/daemon/check", "server/daemon/rpc", "server/daemon/tenant", "tests")

def _with_precompiled_header(kwargs):
    # A precompiled header is valid only with the flags that it was compiled with.
    if not kwargs.get("srcs") or "copts" in kwargs:
        return kwargs
    header = "messages" if native.package_name().startswith(_USERS_OF_MESSAGES) else "common"
    include = "$(BINDIR)/tools/precompiled/built/{}.h".format(header)
    return kwargs | {
        "copts": select({
            "//conditions:default": ["-Winvalid-pch", "-include", include],
            "@weft//tools/sanitize:any": ["-include-pch", include + ".gch"],
        }),
        "deps": kwargs.get("deps", []) + ["@weft//tools/precompiled:" + header],
    }

def _program(kwargs):
    settings = select({
        "//conditions:default": [],
        "@weft//tools/sanitize:any": ["@weft//tools/sanitize:runtime"],
    })
    kwargs = _with_precompiled_header(kwargs)
    return kwargs if kwargs.get("linkshared") else kwargs | {"deps": kwargs.get("deps", []) + settings}

def cc_binary(**kwargs):
    native.cc_binary(**_program(kwargs))  # buildifier: disable=native-cc-binary

def cc_library(**kwargs):
    native.cc_library(**_with_precompiled_header(kwargs))  # buildifier: disable=native-cc-library

def cc_test(**kwargs):
    native.cc_test(**_program(kwargs))  # buildifier: disable=native-cc-test
