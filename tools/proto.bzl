"""C++ from .proto files, whose imports and includes are relative to the calling package."""

load(":cc.bzl", "cc_library")

def _generate(name, srcs, imports, flags, suffix):
    stems = [src.removesuffix(".proto") + suffix for src in srcs]
    sources = [stem + ".cc" for stem in stems]
    headers = [stem + ".h" for stem in stems]
    native.genrule(
        name = name + "_source",
        srcs = depset(srcs + imports).to_list() + ["@env//:protoc", "@env//:grpc_cpp_plugin"],
        outs = sources + headers,
        cmd = "$(location @env//:protoc) -I{} {} {}".format(
            native.package_name(),
            flags,
            " ".join(["$(location {})".format(src) for src in srcs]),
        ),
    )
    return sources, headers

def proto_messages(name, srcs, **kwargs):
    """A cc_library of the messages in `srcs`.

    Args:
      name: the library's name.
      srcs: .proto files, with all that they import.
      **kwargs: passed to the cc_library.
    """
    sources, headers = _generate(name, srcs, [], "--cpp_out=$(RULEDIR)", ".pb")
    cc_library(
        name = name,
        srcs = sources,
        hdrs = headers,
        includes = ["."],
        deps = ["@env//:protobuf"],
        **kwargs
    )

def proto_service(name, srcs, imports, messages, **kwargs):
    """A cc_library of the gRPC stubs and service bases in `srcs`.

    Args:
      name: the library's name.
      srcs: .proto files that declare services.
      imports: the .proto files that they import.
      messages: the proto_messages library of both.
      **kwargs: passed to the cc_library.
    """
    flags = "--plugin=protoc-gen-grpc=$(location @env//:grpc_cpp_plugin) --grpc_out=$(RULEDIR)"
    sources, headers = _generate(name, srcs, imports, flags, ".grpc.pb")
    cc_library(
        name = name,
        srcs = sources,
        hdrs = headers,
        deps = [messages, "@env//:grpc"],
        **kwargs
    )
