"""Other libraries' arrays. None of those libraries is imported here."""

from typing import Any, NamedTuple

import numpy as np

DLPACK_CPU, DLPACK_CUDA = 1, 2


def _library_of(value: object) -> set[str]:
    return {kind.__module__.partition(".")[0] for kind in type(value).__mro__}


def is_sparse(value: object) -> bool:
    return "scipy" in _library_of(value) and hasattr(value, "tocsr")


def _plain(tensor: Any) -> Any:
    """A PyTorch tensor whose memory holds its values as they are."""
    return tensor.detach().resolve_conj().resolve_neg()


def to_host(value: Any) -> tuple[Any, str | None]:
    """Returns what NumPy can read, and the name of the value's type if NumPy lacks that."""
    libraries = _library_of(value)
    if "cupy" in libraries:
        return value.get(), None
    if "torch" not in libraries:
        return value, None
    tensor = _plain(value).cpu()
    return (tensor.float(), "bf16") if str(tensor.dtype) == "torch.bfloat16" else (tensor, None)


class DeviceArray(NamedTuple):
    """Row-major values in a GPU's memory."""

    owner: object
    address: int
    ordinal: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


def on_device(value: Any) -> DeviceArray | None:
    """Returns None unless one copy on a GPU can take the value."""
    if (
        not hasattr(value, "__dlpack_device__")
        or len(getattr(value, "addressable_shards", "1")) > 1
    ):
        return None
    kind, ordinal = value.__dlpack_device__()
    if kind != DLPACK_CUDA or "bfloat16" in str(value.dtype):
        return None
    libraries = _library_of(value)
    if "torch" in libraries:
        value = _plain(value).contiguous()
    elif "cupy" in libraries:
        value = value.astype(value.dtype, order="C", copy=False)
    interface = value.__cuda_array_interface__
    dtype, shape = np.dtype(interface["typestr"]), tuple(interface["shape"])
    dense = tuple(dtype.itemsize * int(np.prod(shape[d + 1 :])) for d in range(len(shape)))
    if tuple(interface.get("strides") or dense) != dense or 0 in shape:
        return None
    return DeviceArray(value, interface["data"][0], ordinal, dtype, shape)
