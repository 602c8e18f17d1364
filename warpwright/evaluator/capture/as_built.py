"""Whether a module is still the one that a kernel was written for.

Exported packages get a copy of this file, so it imports only torch, and `torch.compile` traces it.
"""

from typing import Any

from torch import nn

_PLAIN = (type(None), bool, int, float, str)
_BOOKKEEPING = {*vars(nn.Module()), "forward"}
_CHANCE = ("training", "dropout", "rand", "bernoulli", "multinomial")


class AsBuilt:
    """Its children and their hooks, modes and settings. Weights are free to change."""

    def __init__(self, root: nn.Module) -> None:
        parts = dict(root.named_modules(remove_duplicate=False))
        self._parts = [_Part(path, module) for path, module in parts.items()]
        self._in_one_mode = len({module.training for module in parts.values()}) == 1
        self.may_draw = any(map(_may_draw, parts.values()))
        """Whether it may use random numbers in training."""

    def change(self, root: nn.Module) -> str | None:
        """What is different now, if anything is."""
        for part in self._parts:
            module = part.module if part.path else root
            training = root.training if self._in_one_mode else part.training
            if module.training != training or not part.is_same(module):
                return f"{part.path or 'the module'} has other settings, children or hooks now"
        return None


class _Part:
    def __init__(self, path: str, module: nn.Module) -> None:
        self.path, self.module, self.training = path, module, module.training
        self._children, self._hooks = list(module._modules.values()), _hooks(module)
        self._is_patched = "forward" in module.__dict__
        own = vars(module).items()
        self._settings = [(name, _copy(value)) for name, value in own if name not in _BOOKKEEPING]

    def is_same(self, module: nn.Module) -> bool:
        """The root's own hooks run around the kernel, so they are free too."""
        if self.path and (_hooks(module), "forward" in module.__dict__) != (
            self._hooks,
            self._is_patched,
        ):
            return False
        return _same(list(module._modules.values()), self._children) and all(
            _same(getattr(module, name, None), value) for name, value in self._settings
        )


def _hooks(module: nn.Module) -> int:
    forward = len(module._forward_hooks) + len(module._forward_pre_hooks)
    return forward + len(module._backward_hooks) + len(module._backward_pre_hooks)


def _copy(value: Any) -> Any:
    return [_copy(item) for item in value] if isinstance(value, list) else value


def _same(now: Any, before: Any) -> bool:
    if isinstance(before, _PLAIN):
        return isinstance(now, _PLAIN) and now == before
    if isinstance(before, (list, tuple)):
        alike = isinstance(now, (list, tuple)) and len(now) == len(before)
        return alike and all(_same(now[at], item) for at, item in enumerate(before))
    return now is before


def _may_draw(module: nn.Module) -> bool:
    """It errs towards yes: by the settings of PyTorch's layers, and the words in other code."""
    if isinstance(module, nn.modules.dropout._DropoutNd):
        return module.p > 0
    if isinstance(module, nn.RNNBase | nn.MultiheadAttention):
        return module.dropout > 0
    classes = (each for each in type(module).__mro__ if not each.__module__.startswith("torch."))
    codes = (
        getattr(member, "__code__", None) for each in classes for member in vars(each).values()
    )
    names = (
        name for code in codes if code and code.co_name != "__init__" for name in code.co_names
    )
    return isinstance(module, nn.RReLU) or any(name.startswith(_CHANCE) for name in names)
