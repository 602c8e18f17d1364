"""Keeps a kernel that has no backward pass from leaving gradients out in silence."""

import re

from warpwright.contract.ledger import Candidate
from warpwright.contract.readings import Signature

_MINDS_GRADIENTS = re.compile(r"autograd|is_grad_enabled")
_GUARD = '''

import functools

import torch
from torch.utils import _pytree


class _NoGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, result, in_place, *sources):
        if not in_place:
            return result.detach()
        ctx.mark_dirty(result)
        return result

    @staticmethod
    def backward(ctx, _):
        raise RuntimeError(
            "This kernel has no backward pass. Train with the reference, or optimise it again "
            "with --backward."
        )


def _forward_only(forward, changed):
    """Autograd cannot see into a kernel, so a backward pass through one is made an error."""

    @functools.wraps(forward)
    def guarded(self, *args, **kwargs):
        result = forward(self, *args, **kwargs)
        if not torch.is_grad_enabled():
            return result
        given = [x for x in _pytree.tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        sources = [x for x in (*given, *self.parameters()) if x.requires_grad]
        if not sources:
            return result
        for tensor in (x for place, x in enumerate(given) if place in changed):
            if not (tensor.is_leaf and tensor.requires_grad):  # as when an optimiser steps
                _NoGradient.apply(tensor, True, *(x for x in sources if x is not tensor))
        return _pytree.tree_map_only(
            torch.Tensor, lambda tensor: _NoGradient.apply(tensor, False, *sources), result
        )

    return guarded


ModelNew.forward = _forward_only(ModelNew.forward, changed={changed})
'''


def safe_with_gradients(candidate: Candidate, signature: Signature) -> str:
    """Its source. A generated file, and one that deals with gradients itself, stay as they are."""
    if candidate.origin == "builtin" or _MINDS_GRADIENTS.search(candidate.source):
        return candidate.source
    changed = [at for at, spec in enumerate(signature.inputs) if spec.name in signature.mutated]
    return candidate.source.rstrip("\n") + "\n" + _GUARD.format(changed=changed)
