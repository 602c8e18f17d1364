"""Memory that a judge and its workers share, handed over as a file descriptor.

On the CPU it is an anonymous file; on the GPU an exportable allocation. Neither has a name, so
no other process can reach it.
"""

import ctypes
import mmap
import os
from typing import Any, Self

import torch

from warpwright.contract.record import Record
from warpwright.evaluator.tensors import span_length

POISON = 0xFF
"""As bytes, a NaN of every floating type in common use, and -1 of every signed integer."""
GUARD_BYTES = 4096

_GRANULE = 2 << 20
_CLAIMABLE = 0.9
"""The rest is for the contexts of judges that are idle or waiting."""


class Slot(Record):
    """A tensor's place in shared memory."""

    name: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str

    @property
    def torch_dtype(self) -> torch.dtype:
        dtype: torch.dtype = getattr(torch, self.dtype)
        return dtype

    @property
    def size(self) -> int:
        return span_length(self.shape, self.strides) * self.torch_dtype.itemsize


class SharedMemory:
    def __init__(self, descriptor: int, size: int, device: torch.device, handle: Any) -> None:
        self.descriptor, self.size, self.device = descriptor, size, device
        if device.type == "cpu":
            self._mapping = mmap.mmap(descriptor, size)
            self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._mapping))
        else:
            self.address = _map_on_gpu(handle, size)

    @classmethod
    def create(cls, size: int, device: torch.device) -> Self:
        size = (size // _GRANULE + 1) * _GRANULE
        if device.type == "cpu":
            descriptor = os.memfd_create("warpwright")
            os.ftruncate(descriptor, size)
            return cls(descriptor, size, device, None)
        driver = _driver()
        properties = driver.CUmemAllocationProp()
        properties.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = 0
        properties.requestedHandleTypes = _as_descriptor()
        handle = _checked(*driver.cuMemCreate(size, properties, 0))
        exported = _checked(*driver.cuMemExportToShareableHandle(handle, _as_descriptor(), 0))
        return cls(int(exported), size, device, handle)

    @classmethod
    def attach(cls, descriptor: int, size: int, device: torch.device) -> Self:
        if device.type == "cpu":
            return cls(descriptor, size, device, None)
        handle = _checked(*_driver().cuMemImportFromShareableHandle(descriptor, _as_descriptor()))
        return cls(descriptor, size, device, handle)

    def close(self) -> None:
        """Tensors made from it must not be used again."""
        if self.device.type == "cpu":
            self._mapping.close()
        else:
            torch.cuda.synchronize()
            _checked(*_driver().cuMemUnmap(self.address, self.size))
            _checked(*_driver().cuMemAddressFree(self.address, self.size))
        os.close(self.descriptor)

    def holds(self, tensor: torch.Tensor) -> bool:
        return self.address <= tensor.data_ptr() < self.address + self.size

    def as_bytes(self) -> torch.Tensor:
        return self.tensor(Slot(name="", offset=0, shape=(self.size,), strides=(1,), dtype="uint8"))

    def tensor(self, slot: Slot, base: int = 0) -> torch.Tensor:
        """A tensor with a storage of exactly its own extent, as if it had been allocated alone."""
        storage = torch._C._construct_storage_from_data_pointer(
            self.address + base + slot.offset, self.device, slot.size
        )
        tensor = torch.empty(0, dtype=slot.torch_dtype, device=self.device)
        return tensor.set_(storage, 0, slot.shape, slot.strides)


def open_device(kind: str) -> torch.device:
    """The one device that a confined process can see, ready for use."""
    if kind == "cpu":
        return torch.device("cpu")
    torch.cuda.init()
    torch.cuda.synchronize()  # creates the context
    return torch.device("cuda", 0)


def share_of_gpu(size: float) -> float:
    """The part of the memory that jobs may claim which this many bytes are; all of it at most."""
    total: int = torch.cuda.get_device_properties(0).total_memory
    return min(size / (_CLAIMABLE * total), 1.0)


def tells_of_no_memory(message: str) -> bool:
    """As the allocator, the driver or a library words it."""
    return "out of memory" in message or "ALLOC_FAILED" in message


def _driver() -> Any:
    from cuda.bindings import driver

    return driver


def _as_descriptor() -> Any:
    return _driver().CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR


def _map_on_gpu(handle: Any, size: int) -> int:
    driver = _driver()
    address = _checked(*driver.cuMemAddressReserve(size, _GRANULE, 0, 0))
    _checked(*driver.cuMemMap(address, size, 0, handle, 0))
    access = driver.CUmemAccessDesc()
    access.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    access.location.id = 0
    access.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    _checked(*driver.cuMemSetAccess(address, size, [access], 1))
    _checked(*driver.cuMemRelease(handle))  # the mapping keeps the memory alive
    return int(address)


def _checked(status: Any, value: Any = None) -> Any:
    if status.name == "CUDA_ERROR_OUT_OF_MEMORY":
        raise torch.OutOfMemoryError("out of memory for the tensors that judge and worker share")
    if status:
        raise RuntimeError(f"sharing GPU memory failed with {status.name}")
    return value
