"""Calls over rings in shared memory, where the extension `weft_rings` is installed."""

import functools
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from weft import _errors, v1

if TYPE_CHECKING:
    from weft_rings import Call, Client

try:
    import weft_rings
except ModuleNotFoundError:
    weft_rings = None  # type: ignore[assignment]


def give_way() -> None:
    """Call this before blocking, since a signal handler's thread may have been reading events."""
    if weft_rings:
        weft_rings.give_way()


class HungUp(Exception):
    """The channel closed in the middle of a call."""


def open_rings(address: str, token: str) -> "Client | None":
    """Returns None if every call must go by gRPC."""
    wanted = address.startswith("unix:") and os.environ.get("WEFT_TRANSPORT") != "grpc"
    if not (wanted and weft_rings):
        return None
    path = os.path.abspath(address.removeprefix("unix:")) + ".side"
    return weft_rings.Client(os.fsencode(path), token)


def check_ending(call: "Call") -> None:
    """Raises unless the call, which has ended, succeeded."""
    status = call.status()
    if status is None:
        raise HungUp
    if status:
        raise _errors.from_message(v1.Error.FromString(status))


@functools.cache
def _response_type(method: str) -> Any:
    return getattr(v1, v1.POOL.FindMethodByName(f"weft.v1.Weft.{method}").output_type.name)


def responses_to(call: "Call", method: str, request: Any) -> Iterator[Any]:
    """Sends the request, or each that an iterator yields, and then gives the responses."""
    if isinstance(request, Iterator):
        for each in request:
            if not call.write(each.SerializeToString()):
                break
        call.close_writes()
    else:
        call.write(request.SerializeToString())
    yield from map(_response_type(method).FromString, iter(call.read, None))
    check_ending(call)
