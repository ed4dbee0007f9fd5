"""The messages of the `weft.v1` API, and a stub for its service.

They are made at import from a descriptor set, which every version of protobuf reads, whereas
protoc's Python code needs a runtime as new as itself. `./dev messages` writes the set and
the type stubs beside it.
"""

import pkgutil
from importlib import resources
from typing import TYPE_CHECKING, Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

if TYPE_CHECKING:
    from .data_pb2 import *  # noqa: F403
    from .error_pb2 import *  # noqa: F403
    from .graph_pb2 import *  # noqa: F403
    from .job_pb2 import *  # noqa: F403
    from .weft_pb2 import *  # noqa: F403

__path__ = pkgutil.extend_path(__path__, __name__)  # noqa: F405

# A pool of their own, so that a program may also load code that it generated from the same files.
POOL: Any = descriptor_pool.DescriptorPool()


def _message_class(descriptor: Any) -> Any:
    made = message_factory.GetMessageClass(descriptor)
    for nested in descriptor.nested_types:
        setattr(made, nested.name, _message_class(nested))
    return made


def _load() -> None:
    serialized = (resources.files(__name__) / "descriptors.binpb").read_bytes()
    for proto in descriptor_pb2.FileDescriptorSet.FromString(serialized).file:
        file = POOL.AddSerializedFile(proto.SerializeToString())
        # Imported messages need their classes too, or older versions of protobuf crash on them.
        prefix = "" if file.package == "weft.v1" else "_"
        for name, message in file.message_types_by_name.items():
            globals()[prefix + name] = _message_class(message)
        for name, enum in file.enum_types_by_name.items():
            globals()[name] = EnumTypeWrapper(enum)
            globals().update(globals()[name].items())


_load()


class Stub:
    """Has an attribute for each call of the service, as a stub from grpc_tools would."""

    def __init__(self, channel: Any) -> None:
        service = POOL.FindServiceByName("weft.v1.Weft")
        described = descriptor_pb2.ServiceDescriptorProto()
        service.CopyToProto(described)
        for method in described.method:
            streams = (method.client_streaming, method.server_streaming)
            kind = "_".join("stream" if stream else "unary" for stream in streams)
            request = globals()[method.input_type.rpartition(".")[2]]
            response = globals()[method.output_type.rpartition(".")[2]]
            call = getattr(channel, kind)(
                f"/{service.full_name}/{method.name}",
                request_serializer=request.SerializeToString,
                response_deserializer=response.FromString,
            )
            setattr(self, method.name, call)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
