"""Fake inputs whose sizes follow from values, as after `bincount`, `nonzero` or `.item()`."""

from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, unset_fake_temporarily
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

_MAX_REAL_ELEMENTS = 1 << 20


def active_fake_mode() -> FakeTensorMode | None:
    mode = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE)
    return mode if isinstance(mode, FakeTensorMode) else None


def has_unknown_sizes(values: Any) -> bool:
    leaves = pytree.tree_leaves(values)
    sizes = [size for leaf in leaves if isinstance(leaf, torch.Tensor) for size in leaf.shape]
    return any(isinstance(number, torch.SymInt | torch.SymFloat) for number in (*leaves, *sizes))


def from_small_values(make: Callable[[], list[Any]], fake: FakeTensorMode) -> list[Any]:
    """What `make` gives, as fake tensors, when the small tensors on its way are real."""
    with unset_fake_temporarily(), _FakeIfLarge(fake):
        values = make()
    return list(
        pytree.tree_map_only(
            torch.Tensor, lambda t: t if isinstance(t, FakeTensor) else fake.from_tensor(t), values
        )
    )


class _FakeIfLarge(TorchDispatchMode):
    def __init__(self, fake: FakeTensorMode) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._fake = fake

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if not any(isinstance(leaf, torch.Tensor) for leaf in pytree.tree_leaves((args, kwargs))):
            with self._fake:
                made = func(*args, **kwargs)
            if isinstance(made, torch.Tensor) and made.numel() > _MAX_REAL_ELEMENTS:
                return made
        return func(*args, **kwargs)
