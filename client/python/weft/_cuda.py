"""Maps a lent slab of device memory, through the CUDA driver. Only a loan on a GPU imports it."""

import contextlib
import ctypes
import weakref
from collections.abc import Iterator
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p

from weft._errors import Error

_driver = ctypes.CDLL("libcuda.so.1")

_IS_DESCRIPTOR = 1
_LOCATION_IS_DEVICE = 1
_READ, _READ_WRITE = 1, 3


def _call(function: str, *arguments: object) -> None:
    if code := getattr(_driver, function)(*arguments):
        text = c_char_p(b"unknown error")
        _driver.cuGetErrorString(code, byref(text))
        raise Error(f"{function} failed: {(text.value or b'').decode()} ({code})")


def _ordinal_of(handle: c_uint64) -> int:
    """The allocation's GPU in this process's numbering, which CUDA_VISIBLE_DEVICES may change."""
    properties = (c_int * 8)()  # A CUmemAllocationProp, whose fourth word is location.id.
    _call("cuMemGetAllocationPropertiesFromHandle", properties, handle)
    return int(properties[3])


@contextlib.contextmanager
def _current(context: c_void_p) -> Iterator[None]:
    _call("cuCtxPushCurrent_v2", context)
    try:
        yield
    finally:
        _driver.cuCtxPopCurrent_v2(byref(c_void_p()))


def _unmap(context: c_void_p, address: c_uint64, size: c_size_t) -> None:
    with _current(context):
        _driver.cuCtxSynchronize()
        _driver.cuMemUnmap(address, size)
        _driver.cuMemAddressFree(address, size)


class DeviceMapping:
    """A slab mapped into the GPU's primary context, which PyTorch and CuPy use too.

    The context is never released.
    """

    def __init__(self, descriptor: int, size: int, writable: bool) -> None:
        self._context, self._address, self._size = c_void_p(), c_uint64(), c_size_t(size)
        handle = c_uint64()
        _call("cuInit", 0)
        _call("cuMemImportFromShareableHandle", byref(handle), c_void_p(descriptor), _IS_DESCRIPTOR)
        try:
            self.ordinal = _ordinal_of(handle)
            self._map(handle, writable)
        finally:
            _driver.cuMemRelease(handle)  # The mapping keeps the memory alive.
        self.address = self._address.value

    def _map(self, handle: c_uint64, writable: bool) -> None:
        device, none = c_int(), c_uint64(0)
        _call("cuDeviceGet", byref(device), self.ordinal)
        _call("cuDevicePrimaryCtxRetain", byref(self._context), device)
        with _current(self._context):
            _call("cuMemAddressReserve", byref(self._address), self._size, none, none, none)
            weakref.finalize(self, _unmap, self._context, self._address, self._size)
            _call("cuMemMap", self._address, self._size, none, handle, none)
            self._allow(_READ_WRITE if writable else _READ)

    def _allow(self, access: int) -> None:
        description = (c_int * 3)(_LOCATION_IS_DEVICE, self.ordinal, access)
        _call("cuMemSetAccess", self._address, self._size, description, c_size_t(1))

    def copy_from(self, address: int, size: int) -> None:
        """Copies from memory of the same GPU, once all of this process's work on it is done."""
        with _current(self._context):
            _call("cuCtxSynchronize")
            _call("cuMemcpyDtoD_v2", self._address, c_uint64(address), c_size_t(size))

    def revoke(self) -> None:
        """Makes the mapping read-only, so that a late write is a CUDA error and corrupts no job."""
        with _current(self._context):
            _call("cuCtxSynchronize")
            self._allow(_READ)
