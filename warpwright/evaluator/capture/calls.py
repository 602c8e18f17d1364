"""A call's arguments as a flat list, and a module as a function of the tensors among them."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, cast

import torch
from torch import nn
from torch.utils import _pytree as pytree


class Arguments(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(frozen=True)
class Call:
    """Bound to the parameters' names, so that two spellings of one call have one structure."""

    signature: inspect.Signature
    leaves: list[Any]
    structure: pytree.TreeSpec
    by_position: int
    by_name: tuple[str, ...]
    """It is repeated as it was spelled: a decorator may look for an argument in `kwargs`."""

    @classmethod
    def of(
        cls, signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Self:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        leaves, structure = pytree.tree_flatten(dict(bound.arguments))
        defaulted = list(signature.parameters.values())[len(args) :]
        tensors = (p.name for p in defaulted if isinstance(p.default, torch.Tensor))
        return cls(signature, leaves, structure, len(args), (*kwargs, *tensors))

    def named_tensors(self) -> dict[str, torch.Tensor]:
        """Named as the code reaches them: `x`, `pair[0]`."""
        arguments = pytree.tree_unflatten(self.leaves, self.structure)
        return {
            name + pytree.keystr(path): leaf
            for name, value in arguments.items()
            for path, leaf in pytree.tree_leaves_with_path(value)
            if isinstance(leaf, torch.Tensor)
        }

    def with_tensors(self, tensors: Sequence[torch.Tensor]) -> Arguments:
        given = iter(tensors)
        leaves = [next(given) if isinstance(leaf, torch.Tensor) else leaf for leaf in self.leaves]
        bound = self.signature.bind_partial()
        bound.arguments = cast(Any, pytree.tree_unflatten(leaves, self.structure))
        named = bound.arguments | bound.kwargs
        return Arguments(
            bound.args[: self.by_position], {name: named[name] for name in self.by_name}
        )


class Flat(nn.Module):
    """From tensors to a tuple. The example's other arguments are baked in."""

    def __init__(self, inner: nn.Module, example: Call) -> None:
        super().__init__()
        self.inner = inner
        # Export walks a module's attributes and restores them afterwards; closures escape both.
        structures: list[pytree.TreeSpec] = []
        self.bind: Callable[..., Any] = lambda tensors: example.with_tensors(tensors)
        self.remember: Callable[[Any], None] = lambda structure: structures.append(structure)
        self.result_structure: Callable[[], Any] = lambda: structures[0]

    def forward(self, *tensors: torch.Tensor) -> tuple[Any, ...]:
        bound = self.bind(tensors)
        results, structure = pytree.tree_flatten(self.inner.forward(*bound.args, **bound.kwargs))
        self.remember(structure)
        return tuple(results)


def find_tensor(module: nn.Module, path: str) -> torch.Tensor | None:
    found: Any = module
    for part in path.split("."):
        found = getattr(found, part, None)
    return found if isinstance(found, torch.Tensor) else None
