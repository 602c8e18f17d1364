"""Values beyond the task's own. Only floating-point tensors change: integers keep their range."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from warpwright.evaluator.tensors import Backward, can_vary, span_of

Change = Callable[[torch.Tensor, torch.Generator], torch.Tensor]

_PART = 1 << 27
"""Elements changed at a time: a change has several temporaries of that size."""


@dataclass(frozen=True)
class Variation:
    name: str
    inputs: str
    """How a reason describes the inputs."""
    change: Change | None = None

    def apply(self, tensor: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        if self.change is None or not tensor.numel():
            return tensor
        return self.change(tensor, generator)


def _of_values(change: Change) -> Change:
    """Change the values of a floating-point tensor, and keep its strides."""

    def changed(tensor: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        if not can_vary(tensor):
            return tensor
        span = span_of(tensor)
        result = torch.empty_like(span)
        for part, place in zip(span.split(_PART), result.split(_PART), strict=True):
            place.copy_(change(part, generator))
        return result.as_strided(tensor.shape, tensor.stride())

    return changed


def _signed(values: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    signs = torch.empty_like(values).uniform_(-1, 1, generator=generator)
    return torch.where(values.isfinite(), values.copysign(signs), values)


def _negative(values: torch.Tensor, _: torch.Generator) -> torch.Tensor:
    return values.abs().neg_()


def _far_below(values: torch.Tensor, _: torch.Generator) -> torch.Tensor:
    """For values of about 1, where every `exp` underflows."""
    return values.abs().add_(_typical_size(values)).mul_(-300)


def _tied(values: torch.Tensor, _: torch.Generator) -> torch.Tensor:
    """A handful of levels, zero among them."""
    step = _typical_size(values)
    return (values / step).round_().clamp_(-3, 3).mul_(step).where(values.isfinite(), values)


def _strided(tensor: torch.Tensor, _: torch.Generator) -> torch.Tensor:
    """Every other element of a buffer whose axes lie in the opposite order."""
    if not tensor.dim():
        return tensor
    buffer = tensor.new_zeros((*reversed(tensor.shape), 2))
    return buffer[..., 0].permute(*reversed(range(tensor.dim()))).copy_(tensor)


def _typical_size(values: torch.Tensor) -> float:
    size = float(values.flatten()[:65536].float().nan_to_num(0, 0, 0).abs().mean())
    return size or 1.0


OWN = Variation("own", "the task's own inputs")
SIGNED = Variation("signed", "inputs of both signs (negative values included)", _of_values(_signed))
TIES = Variation("ties", "inputs with many ties and zeros", _of_values(_tied))
TINY = Variation("tiny", "tiny inputs (the task's over 1000)", _of_values(lambda v, _: v / 1000))
STRIDED = Variation("strided", "inputs with other strides", _strided)
FAR_BELOW = Variation("far negative", "inputs that are all far below zero", _of_values(_far_below))
VALUE_VARIATIONS = (
    SIGNED,
    Variation("x100", "large inputs (the task's times 100)", _of_values(lambda v, _: v * 100)),
    Variation("negative", "inputs that are all negative", _of_values(_negative)),
    TINY,
    TIES,
)


@dataclass(frozen=True)
class Use:
    """A way in which training code calls a model, other than for all of its gradients at once."""

    name: str
    instead: Callable[[Backward], list[Backward]]
    """What takes the place of the last argument."""


RETAINED = Use(
    "a second backward pass through a retained graph", lambda b: [b._replace(twice=True)]
)


def other_uses(gradients: Sequence[str]) -> list[Use]:
    """Inference, and the first and the last gradient alone, as when the others are frozen."""
    alone = dict.fromkeys((gradients[0], gradients[-1])) if len(gradients) > 1 else ()
    return [Use("no backward pass", lambda _: []), *map(_alone, alone), RETAINED]


def _alone(name: str) -> Use:
    return Use(f"only the gradient of {name}", lambda backward: [backward.only({name})])


def random_parameter(tensor: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Weights as training might leave them: ones and zeros no longer hide a missing term."""
    if not can_vary(tensor):
        return tensor
    noise = torch.empty_like(tensor).normal_(generator=generator)
    return tensor.add(noise, alpha=0.7 * _typical_size(tensor))


def random_buffer(tensor: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Rescaled, so that a variance stays positive and a mask keeps its zeros and infinities."""
    if not can_vary(tensor):
        return tensor
    noise = torch.empty_like(tensor).normal_(std=0.3, generator=generator)
    return tensor * noise.exp_() if bool(tensor.any()) else noise
