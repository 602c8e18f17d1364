"""Finding the reference's parameters and buffers among a kernel file's, whatever it calls them."""

from collections import Counter
from collections.abc import Callable, Mapping

import torch
from torch._subclasses.fake_tensor import is_fake

from warpwright.evaluator.refusal import Refusal
from warpwright.evaluator.tensors import Tensors, can_vary, span_of

_SAMPLE = 64


def starting_values(state: Tensors) -> dict[str, str]:
    """For each tensor that a constructor has filled with one number, that number."""
    samples = {name: _sample(t) for name, t in state.items() if can_vary(t) and not is_fake(t)}
    return {name: repr(sample.pop()) for name, sample in samples.items() if len(sample) == 1}


def _sample(tensor: torch.Tensor) -> set[float]:
    span = span_of(tensor.detach())
    return set(span[:: -(-len(span) // _SAMPLE)].tolist())


def matching(
    shapes: Mapping[str, tuple[int, ...]],
    starts: Mapping[str, str],
    own: Tensors,
    own_starts: Mapping[str, str],
) -> Tensors:
    """`own` tensors under the names in `shapes`. The surest pairs are made first."""
    left = dict(own)
    found = {name: left.pop(name) for name in shapes if name in left}
    for name, tensor in found.items():
        if tensor.shape != shapes[name]:
            both = f"{tuple(tensor.shape)}, and the reference's {shapes[name]}"
            raise Refusal("interface", f"ModelNew's {name} has shape {both}.")
    wanted = Counter((shapes[name], starts.get(name)) for name in shapes if name not in found)
    offered = Counter((tuple(left[other].shape), own_starts.get(other)) for other in left)
    initialised_otherwise = {shape for shape, _ in wanted - offered}

    def start_alike(name: str, other: str) -> bool:
        return shapes[name] in initialised_otherwise or starts.get(name) == own_starts.get(other)

    def end_alike(name: str, other: str) -> bool:
        return other.endswith(name.split(".")[-1])

    rules: tuple[Callable[[str, str], bool], ...] = (
        lambda name, other: name.replace(".", "_") == other.replace(".", "_"),
        lambda name, other: start_alike(name, other) and end_alike(name, other),
        start_alike,
        lambda name, other: True,
    )
    for rule in rules:
        for name in [name for name in shapes if name not in found]:
            alike = (o for o in left if left[o].shape == shapes[name] and rule(name, o))
            if (other := next(alike, None)) is not None:
                found[name] = left.pop(other)
    return found
