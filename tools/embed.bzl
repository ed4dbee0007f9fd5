"""Builds text files into a program."""

load(":cc.bzl", "cc_library")

_HEADER = """#pragma once

#include <span>

#include "tools/embedded_file.h"

namespace weft {{
std::span<const EmbeddedFile> {function}();
}}
"""

_WRITE_SOURCE = """
source=$1 header=$2 function=$3
shift 3
{
  printf '#include "%s"\\nusing namespace std::string_view_literals;\\n' "$header"
  printf 'std::span<const weft::EmbeddedFile> weft::%s() {\\n' "$function"
  printf 'static constexpr EmbeddedFile kFiles[] = {\\n'
  while (($#)); do
    printf '{"%s", R"weft_embedded(' "$1"
    cat "$2"
    printf ')weft_embedded"sv},\\n'
    shift 2
  done
  printf '};\\nreturn kFiles;\\n}\\n'
} >"$source"
"""

def _embedded_source_impl(ctx):
    header, source = ctx.outputs.header, ctx.outputs.source
    ctx.actions.write(header, _HEADER.format(function = ctx.attr.function))
    prefix = ctx.label.package + "/" if ctx.attr.strip_prefix == "." else ctx.attr.strip_prefix
    arguments = [source.path, header.short_path, ctx.attr.function]
    for file in ctx.files.srcs:
        arguments += [file.short_path.removeprefix(prefix), file.path]
    ctx.actions.run_shell(
        inputs = ctx.files.srcs,
        outputs = [source],
        command = _WRITE_SOURCE,
        arguments = arguments,
        mnemonic = "Embed",
    )

_embedded_source = rule(
    implementation = _embedded_source_impl,
    attrs = {
        "function": attr.string(),
        "header": attr.output(),
        "source": attr.output(),
        "srcs": attr.label_list(allow_files = True),
        "strip_prefix": attr.string(),
    },
)

def embed_files(name, srcs, function, strip_prefix = ".", testonly = False, **kwargs):
    """A cc_library whose header, NAME.h, declares `std::span<const EmbeddedFile> weft::FUNCTION()`.

    Args:
      name: the library's name.
      srcs: the text files, in the span's order.
      function: the function's name.
      strip_prefix: what a file's name lacks of its path from the root; by default, the package.
      testonly: as for any rule.
      **kwargs: passed to the cc_library.
    """
    _embedded_source(
        name = name + "_source",
        srcs = srcs,
        function = function,
        strip_prefix = strip_prefix,
        header = name + ".h",
        source = name + ".cc",
        testonly = testonly,
    )
    cc_library(
        name = name,
        srcs = [name + ".cc"],
        hdrs = [name + ".h"],
        deps = ["//tools:embedded_file"],
        testonly = testonly,
        **kwargs
    )
