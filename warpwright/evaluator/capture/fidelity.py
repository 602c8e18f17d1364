"""Where an exported graph can silently differ from the code, both are run and compared."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram

from warpwright.contract.errors import TaskError
from warpwright.contract.shapes import SizeRange
from warpwright.evaluator.capture.calls import Flat
from warpwright.evaluator.capture.sizes import Served
from warpwright.evaluator.tensors import call_with

Tensors = Sequence[torch.Tensor]

_DIFFERS = (AssertionError, RuntimeError, IndexError, ValueError, TypeError)
_SLACK = 0.01
_NOISE_FACTOR = 4
"""Two runs of one backward pass differ too, since atomic adds come in any order."""


class Twins:
    """The code and its graph, each run on copies of the weights."""

    def __init__(self, flat: Flat, program: ExportedProgram, weights: Tensors) -> None:
        self._flat, self._program, self._weights = flat, program, weights

    def require_same_at_one(self, tensors: Tensors, served: Sequence[Served]) -> None:
        """Export assumes that no free size is 1, so a branch on that leaves no guard."""
        cut = [
            tensor[tuple(slice(1 if _may_be_one(size) else None) for size in shape)]
            for tensor, shape in zip(tensors, served, strict=True)
        ]
        try:
            with torch.no_grad():
                torch.testing.assert_close(self._graph(cut), self._code(cut), equal_nan=True)
        except _DIFFERS as error:
            refusal = "The code does not do the same at size 1 as on the example."
            raise TaskError(refusal, "Start its range at 2.") from error

    def require_same_gradients(self, tensors: Tensors, wanted: Sequence[bool]) -> None:
        """Export keeps only the forward half of a `torch.autograd.Function`, and no hook."""
        leaves = [
            t.detach().requires_grad_(is_wanted)
            for t, is_wanted in zip(tensors, wanted, strict=True)
        ]
        sources = [tensor for tensor in (*leaves, *self._weights) if tensor.requires_grad]
        try:
            runs = (self._graph, self._code, self._code)
            found = [_gradients(run, leaves, sources) for run in runs]
            are_same = all(_agree(*each) for each in zip(*found, strict=True))
        except torch.OutOfMemoryError:
            raise
        except _DIFFERS:
            are_same = False
        if not are_same:
            raise TaskError(
                "The code's gradients do not follow from its forward pass, as with a "
                "torch.autograd.Function or a hook.",
                "Write it with detach(), or optimise a part that does without.",
            )

    def _graph(self, tensors: Tensors) -> Any:
        return self._program.graph_module(*(t.clone() for t in (*self._weights, *tensors)))

    def _code(self, tensors: Tensors) -> Any:
        buffers = {name: buffer.clone() for name, buffer in self._flat.named_buffers()}
        return call_with(self._flat, buffers, [t.clone() for t in tensors])


def _gradients(run: Callable[[Tensors], Any], leaves: Tensors, sources: Tensors) -> Tensors:
    gpus = {leaf.device for leaf in leaves if leaf.is_cuda}
    with torch.random.fork_rng(gpus), torch.enable_grad():
        results = [x for x in run(leaves) if isinstance(x, torch.Tensor) and x.requires_grad]
        if not results:
            return []
        upstream = list(map(torch.randn_like, results))
        return torch.autograd.grad(results, sources, upstream, materialize_grads=True)


def _agree(*gradients: torch.Tensor) -> bool:
    wide = torch.promote_types(gradients[0].dtype, torch.float32)
    exported, first, second = (each.to_dense().to(wide).nan_to_num(0, 0, 0) for each in gradients)
    allowed = _SLACK * first.norm() + _NOISE_FACTOR * (second - first).norm()
    return bool((exported - first).norm() <= allowed)


def _may_be_one(size: int | SizeRange) -> bool:
    return isinstance(size, SizeRange) and size.low == 1
