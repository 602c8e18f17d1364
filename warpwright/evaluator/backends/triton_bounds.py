"""Checking every access of an interpreted kernel."""

import traceback
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from triton.runtime.interpreter import interpreter_builder as _builder

from warpwright.evaluator.refusal import Refusal


class Bounds:
    """Refuses a load, store or atomic outside the tensors that the launch was given."""

    def __init__(self) -> None:
        self._kernel = ""
        self._regions: dict[str, tuple[int, int]] | None = None
        self._guard("create_masked_load", "reads", pointers_at=0, mask_at=1)
        self._guard("create_masked_store", "writes", pointers_at=0, mask_at=2)
        self._guard("create_atomic_rmw", "writes", pointers_at=1, mask_at=3)
        from_integer = _builder.create_int_to_ptr

        def follow_pointer_table(*arguments: Any) -> Any:
            self._regions = None  # it may now reach tensors that were not passed
            return from_integer(*arguments)

        _builder.create_int_to_ptr = follow_pointer_table

    def begin(self, kernel: str, arguments: dict[str, Any]) -> None:
        self._kernel = kernel
        self._regions = {
            name: (storage.data_ptr(), storage.data_ptr() + storage.nbytes())
            for root, value in arguments.items()
            for name, storage in _storages(root, value)
        }

    def _guard(self, method: str, verb: str, pointers_at: int, mask_at: int) -> None:
        access = getattr(_builder, method)

        def checked(*arguments: Any, **keywords: Any) -> Any:
            pointers, mask = (np.asarray(arguments[at].data) for at in (pointers_at, mask_at))
            self._check(pointers if mask.all() else pointers[mask.astype(bool)], verb)
            return access(*arguments, **keywords)

        setattr(_builder, method, checked)

    def _check(self, addresses: Any, verb: str) -> None:
        if self._regions is None or not addresses.size:
            return
        low, high = int(addresses.min()), int(addresses.max())
        if any(start <= low and high < end for start, end in self._regions.values()):
            return
        for start, end in self._regions.values():
            addresses = addresses[(addresses < start) | (addresses >= end)]
        if addresses.size:
            where = _locate(int(addresses.min()), self._regions)
            lines = [f.lineno for f in traceback.extract_stack() if f.name == self._kernel]
            reason = f"The kernel {self._kernel} {verb} out of bounds, {where}"
            raise Refusal("out-of-bounds", f"{reason} (line {lines[-1]}): check its mask.")


def _storages(name: str, value: Any) -> Iterator[tuple[str, torch.UntypedStorage]]:
    if isinstance(value, torch.Tensor):
        yield name, value.untyped_storage()
    elif isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from _storages(f"{name}[{index}]", item)
    elif hasattr(value, "base"):  # a tensor descriptor, or a reinterpreted tensor
        yield from _storages(name, value.base)


def _locate(address: int, regions: dict[str, tuple[int, int]]) -> str:
    places = [
        (start - address, f"{start - address} bytes before the start of {name}")
        if address < start
        else (address - end, f"from byte {address - end} past the end of {name}")
        for name, (start, end) in regions.items()
    ]
    return min(places, default=(0, f"at address {address:#x}"))[1]
