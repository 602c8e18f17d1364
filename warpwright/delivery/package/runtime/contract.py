"""The tensors that the kernel was checked on, and whether a call keeps to them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch

MOST_REMEMBERED = 4096


@dataclass(frozen=True)
class Operand:
    name: str
    dtype: torch.dtype
    shape: tuple[int | str, ...]
    """A name stands for a size that may vary within its range."""
    order: tuple[int, ...] | None = None
    """For a tensor that is not contiguous, its axes from the largest stride to the smallest."""


@dataclass(frozen=True)
class Contract:
    cases: tuple[tuple[Operand, ...], ...]
    """Each case lists the tensors among the arguments, and then the weights."""
    ranges: Mapping[str, tuple[int, int]]
    any_strides: bool = False
    gradients: tuple[str, ...] = ()
    """The operands whose gradients the kernel's own backward pass gives."""
    _admitted: set[object] = field(default_factory=set, repr=False, compare=False)

    def gives_gradients(self, tensors: Sequence[torch.Tensor]) -> bool:
        pairs = zip(self.cases[0], tensors, strict=True)
        return all(operand.name in self.gradients for operand, t in pairs if t.requires_grad)

    def objection(self, tensors: Sequence[torch.Tensor]) -> str | None:
        """Why the kernel may not run on these, or `None` if it may."""
        if not tensors[0].is_cuda and os.environ.get("TRITON_INTERPRET") != "1":
            return f"the tensors are on {tensors[0].device}"
        layout = tuple([(t.shape, t.stride(), t.dtype, t.device) for t in tensors])
        if layout in self._admitted:
            return None
        if any(tensor.device != tensors[0].device for tensor in tensors):
            return "the tensors are on several devices"
        first = None
        for case in self.cases:
            if (reason := self._objection(case, tensors)) is None:
                if len(self._admitted) < MOST_REMEMBERED:
                    self._admitted.add(layout)
                return None
            first = first or reason
        return first

    def _objection(self, case: Sequence[Operand], tensors: Sequence[torch.Tensor]) -> str | None:
        sizes: dict[str, int] = {}
        for operand, tensor in zip(case, tensors, strict=True):
            if tensor.dtype != operand.dtype:
                return f"{operand.name} is {tensor.dtype}, not {operand.dtype}"
            if tensor.shape != operand.shape and not self._fits(operand, tensor.shape, sizes):
                return f"{operand.name} has the shape {tuple(tensor.shape)}"
            if not self.any_strides and not _is_laid_out(tensor, operand.order):
                return f"{operand.name} has the strides {tensor.stride()}"
        return None

    def _fits(self, operand: Operand, shape: Sequence[int], sizes: dict[str, int]) -> bool:
        if len(shape) != len(operand.shape):
            return False
        for wanted, size in zip(operand.shape, shape, strict=True):
            if isinstance(wanted, str):
                low, high = self.ranges[wanted]
                wanted = sizes.setdefault(wanted, min(max(size, low), high))
            if size != wanted:
                return False
        return True


def _is_laid_out(tensor: torch.Tensor, order: tuple[int, ...] | None) -> bool:
    return (tensor if order is None else tensor.permute(order)).is_contiguous()
