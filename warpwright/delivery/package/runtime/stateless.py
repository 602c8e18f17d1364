"""A module as a function of its weights, so that one operator serves any number of instances."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import nn


class Stateless:
    def __init__(self, build: Callable[[], nn.Module], weights: Sequence[str]) -> None:
        self._build, self._weights = build, weights
        self._on_device: dict[torch.device, _Holder] = {}
        self._anywhere = None
        # On the meta device it takes no memory; that will do unless it has tensors of its own.
        with contextlib.suppress(RuntimeError, TypeError), torch.device("meta"):
            holder = _Holder(build(), weights)
            self._anywhere = None if holder.has_other_tensors else holder

    def __call__(
        self,
        weights: Sequence[torch.Tensor],
        arguments: Sequence[Any],
        training: bool,
        like: torch.Tensor,
    ) -> Any:
        holder = self._anywhere or self._holder(like)
        return holder.call(weights, arguments, training)

    def _holder(self, like: torch.Tensor) -> "_Holder":
        is_real = type(like) in (torch.Tensor, nn.Parameter)
        if not is_real or like.device not in self._on_device:
            with torch.random.fork_rng([like.device] if like.is_cuda else []), like.device:
                holder = _Holder(self._build(), self._weights)
            if not is_real:
                return holder
            self._on_device[like.device] = holder
        return self._on_device[like.device]


class _Holder:
    """One instance, whose weights are swapped for the caller's while it runs."""

    def __init__(self, module: nn.Module, weights: Sequence[str]) -> None:
        self._module, self._lock = module, threading.RLock()
        own = dict((*module.named_parameters(), *module.named_buffers()))
        index = {id(own[name]): number for number, name in enumerate(weights) if name in own}
        slots = list(_tensor_slots(vars(module), set()))
        self._slots = [
            (place, key, place[key], index[id(place[key])])
            for place, key in slots
            if id(place[key]) in index
        ]
        self.has_other_tensors = len(self._slots) < len(slots)

    def call(
        self, weights: Sequence[torch.Tensor], arguments: Sequence[Any], training: bool
    ) -> Any:
        with self._lock:
            if self._module.training != training:
                self._module.train(training)
            for place, key, _, number in self._slots:
                place[key] = weights[number]
            try:
                return self._module.forward(*arguments)
            finally:
                for place, key, original, _ in self._slots:
                    place[key] = original


def loose_tensors(module: nn.Module) -> list[torch.Tensor]:
    """Those that are neither parameters nor buffers. A `Stateless` makes its own anew."""
    registered = {id(tensor) for tensor in (*module.parameters(), *module.buffers())}
    found = (place[key] for place, key in _tensor_slots(vars(module), set()))
    return [tensor for tensor in found if id(tensor) not in registered]


def _tensor_slots(place: Any, seen: set[int]) -> Iterator[tuple[Any, Any]]:
    """Every container and key that holds a tensor, through modules that are registered or not."""
    if id(place) in seen:
        return
    seen.add(id(place))
    for key, value in place.items() if isinstance(place, dict) else enumerate(place):
        if isinstance(value, torch.Tensor):
            yield place, key
        elif isinstance(value, nn.Module | dict | list | tuple):
            yield from _tensor_slots(vars(value) if isinstance(value, nn.Module) else value, seen)
