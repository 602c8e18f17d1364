"""libdevice and simple inline PTX for the interpreter, which has neither."""

import importlib
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter

from warpwright.evaluator.backends import triton_bitwise
from warpwright.evaluator.backends.triton_numerics import broadcast_result, decode, encode
from warpwright.evaluator.refusal import Refusal

Function = Callable[..., torch.Tensor]

_MODULES = ("libdevice", "cuda.libdevice", "hip.libdevice")
_AS_IN_TORCH = """
    abs acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf erfc erfinv exp exp2 expm1
    floor fmod hypot isinf isnan ldexp lgamma log log10 log1p log2 nextafter pow rsqrt signbit sin
    sinh sqrt tan tanh trunc
"""
_FUNCTIONS: dict[str, Function] = {name: getattr(torch, name) for name in _AS_IN_TORCH.split()} | {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "divide": torch.div,
    "rcp": torch.reciprocal,
    "max": torch.fmax,
    "min": torch.fmin,
    "ex2": torch.exp2,
    "lg2": torch.log2,
    "rint": torch.round,
    "nearbyint": torch.round,
    "llrint": lambda x: x.round().long(),
    "float2int": lambda x: x.round().int(),
    "round": lambda x: (x + x.sign() / 2).trunc(),
    "finite": torch.isfinite,
    "isfinited": torch.isfinite,
    "fma": lambda x, y, z: x * y + z,
    "exp10": lambda x: 10**x,
    "cbrt": lambda x: x.sign() * x.abs() ** (1 / 3),
    "saturate": lambda x: x.nan_to_num().clamp(0, 1),
    "sinpi": lambda x: (torch.pi * x).sin(),
    "cospi": lambda x: (torch.pi * x).cos(),
    "erfcx": torch.special.erfcx,
    "normcdf": torch.special.ndtr,
    "normcdfinv": torch.special.ndtri,
    "cyl_bessel_i0": torch.special.i0,
    "cyl_bessel_i1": torch.special.i1,
    "j0": torch.special.bessel_j0,
    "j1": torch.special.bessel_j1,
}
_INSTRUCTION = re.compile(
    r"\s*(\w+)((?:\.(?:approx|full|rn|ftz|NaN))*)\.f32\s+\$0\s*,\s*\$1(?:\s*,\s*\$2)?\s*;?\s*"
)


def provide() -> None:
    for module in (importlib.import_module(f"triton.language.extra.{name}") for name in _MODULES):
        for name, member in list(vars(module).items()):
            if getattr(member, "__module__", None) == module.__name__ and callable(member):
                setattr(module, name, _library_function(name))
    tl.inline_asm_elementwise = tl.core.inline_asm_elementwise = _inline_assembly


def _library_function(name: str) -> Callable[..., Any]:
    plain = name.removeprefix("fast_").removesuffix("_rn")
    function = _FUNCTIONS.get(plain) or _FUNCTIONS.get(plain.removesuffix("f"))

    def call(*operands: Any, **_: Any) -> Any:
        if function is None:
            raise _cannot_interpret(f"libdevice.{name}")
        return _apply(function, operands)

    return call


def _inline_assembly(
    asm: Any, constraints: Any, args: Sequence[Any], dtype: Any, is_pure: Any, pack: Any, **_: Any
) -> Any:
    text, dtype, pack = (getattr(given, "value", given) for given in (asm, dtype, pack))
    if text.lstrip().startswith("griddepcontrol"):
        return None  # launches already run one after the other
    if (moved := triton_bitwise.execute(text, args, dtype, pack)) is not None:
        return moved
    instruction = _INSTRUCTION.fullmatch(text)
    if instruction is None or instruction[1] not in _FUNCTIONS:
        raise _cannot_interpret(f"the inline assembly {' '.join(text.split())[:60]!r}")
    function = _FUNCTIONS[instruction[1]]
    if "NaN" in instruction[2]:
        function = torch.maximum if instruction[1] == "max" else torch.minimum
    return _apply(function, args)


def _apply(function: Function, operands: Sequence[Any]) -> Any:
    """Compute in fp64, and round once to the first operand's type."""
    tensors = [interpreter.interpreter_semantic.to_tensor(operand) for operand in operands]
    values = [torch.from_numpy(np.array(decode(tensor.handle))) for tensor in tensors]
    result = function(*(value.double() if value.is_floating_point() else value for value in values))
    whole = {torch.bool: tl.int1, torch.int32: tl.int32, torch.int64: tl.int64}
    dtype = whole.get(result.dtype, tensors[0].dtype)
    return broadcast_result(encode(result.numpy(), dtype), tensors)


def _cannot_interpret(what: str) -> Refusal:
    return Refusal("unverified", f"Without a GPU, {what} cannot be run. Check it on a GPU.")
