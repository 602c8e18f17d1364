"""Keeps a kernel that has no backward pass from leaving gradients out in silence."""

import re

from warpwright.contract.ledger import Candidate

_MINDS_GRADIENTS = re.compile(r"autograd|is_grad_enabled")
_GUARD = '''

import functools

import torch
from torch.utils import _pytree


class _NoGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, result, *sources):
        return result.detach()

    @staticmethod
    def backward(ctx, _):
        raise RuntimeError(
            "This kernel has no backward pass. Train with the reference, or optimise it again "
            "with --backward."
        )


def _forward_only(forward):
    """Autograd cannot see into a kernel, so a backward pass through one is made an error."""

    @functools.wraps(forward)
    def guarded(self, *args, **kwargs):
        result = forward(self, *args, **kwargs)
        if not torch.is_grad_enabled():
            return result
        given = (*_pytree.tree_leaves((args, kwargs)), *self.parameters())
        sources = [x for x in given if isinstance(x, torch.Tensor) and x.requires_grad]

        def marked(tensor):
            return _NoGradient.apply(tensor, *sources) if sources else tensor

        return _pytree.tree_map_only(torch.Tensor, marked, result)

    return guarded


ModelNew.forward = _forward_only(ModelNew.forward)
'''


def safe_with_gradients(candidate: Candidate) -> str:
    """Its source. A generated file, and one that deals with gradients itself, stay as they are."""
    if candidate.origin == "builtin" or _MINDS_GRADIENTS.search(candidate.source):
        return candidate.source
    return candidate.source.rstrip("\n") + "\n" + _GUARD
