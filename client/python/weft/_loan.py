"""Loans of an array's memory to other libraries, through DLPack."""

import ctypes
import mmap
import os
from types import SimpleNamespace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from weft import v1
from weft._errors import FailedPrecondition, InvalidArgument
from weft._foreign import DLPACK_CPU, DLPACK_CUDA, DeviceArray
from weft._shared import address_of, claim_descriptor
from weft._values import Layout

_DLPACK_BFLOAT = 4
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}
_MAP_FIXED = 0x10


class _TensorStart(ctypes.Structure):
    """The leading fields of DLPack's DLTensor."""

    _fields_ = [
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    ]


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Mapping(Protocol):
    """A slab mapped into this process. Its addresses stay valid while the object lives."""

    address: int
    ordinal: int

    def revoke(self) -> None:
        """Completes this process's writes, and stops later ones from reaching the slab."""


class _HostMapping:
    ordinal = 0

    def __init__(self, descriptor: int, size: int, writable: bool) -> None:
        access = mmap.ACCESS_WRITE if writable else mmap.ACCESS_COPY
        self._memory = mmap.mmap(descriptor, size, access=access)
        self.address = address_of(np.frombuffer(self._memory, "u1"))

    def revoke(self) -> None:
        """Maps private zeroed pages over the slab's addresses."""
        libc = ctypes.CDLL(None, use_errno=True)
        libc.mmap.restype = ctypes.c_ssize_t
        address = libc.mmap(
            ctypes.c_void_p(self.address),
            ctypes.c_size_t(len(self._memory)),
            mmap.PROT_READ | mmap.PROT_WRITE,
            mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED,
            -1,
            ctypes.c_long(0),
        )
        if address == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class Loan:
    """An array's value in shared memory, for the `from_dlpack` of PyTorch, CuPy or NumPy."""

    def __init__(self, mapping: _Mapping, layout: Layout, cuda: bool, writable: bool) -> None:
        self._mapping: _Mapping | None = mapping
        self._layout = layout
        self._device = (DLPACK_CUDA if cuda else DLPACK_CPU, mapping.ordinal)
        self._writable = writable

    def _view(self, writable: bool) -> NDArray[Any]:
        """A NumPy view that keeps the mapping alive. On a GPU, don't access its elements."""
        if self._mapping is None:
            raise FailedPrecondition("the loan has ended\n  use it only inside its `with` block")
        stored = self._layout.dtype.stored
        interface = {
            "version": 3,
            "shape": self._layout.shape,
            "typestr": stored.str,
            "data": (self._mapping.address, not writable),
        }
        owner = SimpleNamespace(__array_interface__=interface, mapping=self._mapping)
        return np.asarray(owner).view(stored)

    def numpy(self) -> NDArray[Any]:
        """A view of a loan at the host, or on the CPU back end. bf16 shows as uint16."""
        if self._device[0] != DLPACK_CPU:
            raise InvalidArgument('the loan is on a GPU\n  lend it with place="host" for NumPy')
        return self._view(self._writable)

    def _copy_from(self, source: DeviceArray) -> bool:
        """Returns False, with nothing done, unless the source is on the loan's GPU."""
        if self._device != (DLPACK_CUDA, source.ordinal):
            return False
        mapping: Any = self._mapping
        mapping.copy_from(source.address, self._layout.nbytes)
        return True

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Exports the loan. `stream` is ignored, as Weft's work on the data is already done."""
        if copy or (dl_device is not None and tuple(dl_device) != self._device):
            raise BufferError("a loan makes no copies: use it where it is, and copy it there")
        # NumPy makes the capsule and its deleter. Only DLPack 1 can say that it is read-only.
        if max_version and max_version[0] >= 1:
            capsule = self._view(self._writable).__dlpack__(max_version=max_version)
        else:
            capsule = self._view(True).__dlpack__()
        name = _capsule_name(capsule)
        tensor = _TensorStart.from_address(_capsule_pointer(capsule, name) + _TENSOR_OFFSETS[name])
        tensor.device_type, tensor.device_id = self._device
        if self._layout.dtype.code == v1.BF16:
            tensor.type_code = _DLPACK_BFLOAT
        return capsule

    def __repr__(self) -> str:
        where = f"cuda:{self._device[1]}" if self._device[0] == DLPACK_CUDA else "the host"
        return f"<weft.Loan of {self._layout} on {where}{'' if self._mapping else ', ended'}>"


def map_slab(message: v1.Loan, writable: bool) -> _Mapping:
    """Maps the slab that the daemon has lent."""
    descriptor = claim_descriptor(message.slab)
    try:
        if not message.cuda:
            return _HostMapping(descriptor, message.slab_bytes, writable)
        from weft._cuda import DeviceMapping  # Importing it loads the CUDA driver.

        return DeviceMapping(descriptor, message.slab_bytes, writable)
    finally:
        os.close(descriptor)
