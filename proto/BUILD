load("//tools:proto.bzl", "proto_messages", "proto_service")

package(default_visibility = ["//:proto_users"])

PROTOS = glob(["**/*.proto"])

proto_messages(
    name = "messages",
    srcs = PROTOS,
)

proto_service(
    name = "service",
    srcs = ["weft/v1/weft.proto"],
    imports = PROTOS,
    messages = ":messages",
)
