"""A short cut for the interpreter's arithmetic on indices and pointers, which is most of its work.

The stock path builds several types and tensors for each operator, in Python.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import TensorHandle, interpreter_builder

_INDICES = {"int32": np.dtype(np.int32), "int64": np.dtype(np.int64)}
_TYPES = {np.dtype(np.int32): tl.int32, np.dtype(np.int64): tl.int64, np.dtype(np.bool_): tl.int1}
_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "floordiv": lambda left, right: (left - np.fmod(left, right)) // right,  # towards zero, as in C
    "mod": np.fmod,
}
_COMPARISONS = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}

_blanks: dict[tuple[str, tuple[int, ...]], Any] = {}


def shorten() -> None:
    """Call it once the interpreter has patched the language."""
    for name, compute in (_ARITHMETIC | _COMPARISONS).items():
        _shorten(f"__{name}__", compute, reflected=False)
    for name, compute in _ARITHMETIC.items():
        _shorten(f"__r{name}__", compute, reflected=True)


def _shorten(method: str, compute: Callable[[Any, Any], Any], reflected: bool) -> None:
    stock = getattr(tl.tensor, method)

    @functools.wraps(stock)
    def shortened(self: Any, other: Any, **keywords: Any) -> Any:
        ours, theirs = _indices(self), _indices(other)
        moves_pointer = method == "__add__" and self.dtype.is_ptr()
        if theirs is None or (ours is None and not moves_pointer):
            return stock(self, other, **keywords)
        try:
            if moves_pointer:
                offsets = TensorHandle(np.asarray(theirs), tl.int64)
                handle = interpreter_builder.create_addptr(self.handle, offsets)
            else:
                values = compute(theirs, ours) if reflected else compute(ours, theirs)
                handle = TensorHandle(values, _TYPES[values.dtype])
        except ValueError:  # the shapes do not fit, and Triton words that better
            return stock(self, other, **keywords)
        is_block = self.type.is_block() or (type(other) is tl.tensor and other.type.is_block())
        dtype = self.dtype if moves_pointer else handle.dtype
        return _tensor(handle, dtype, handle.data.shape if is_block else ())

    setattr(tl.tensor, method, shortened)


def _indices(value: Any) -> Any:
    """An array of them, or a number that fits either type; `None` for anything else."""
    if type(value) is tl.tensor:
        data, wanted = value.handle.data, _INDICES.get(value.dtype.name)
        return data if data.dtype is wanted and data.ndim else None
    number = value.value if type(value) is tl.constexpr else value
    return number if type(number) is int and abs(number) < 2**31 else None


def _tensor(handle: Any, dtype: Any, shape: tuple[int, ...]) -> Any:
    if (key := (dtype.name, shape)) not in _blanks:
        _blanks[key] = tl.tensor(None, tl.block_type(dtype, list(shape)) if shape else dtype)
    tensor = object.__new__(tl.tensor)
    vars(tensor).update(vars(_blanks[key]), handle=handle)
    return tensor
