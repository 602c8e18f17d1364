"""Inline PTX that only moves bits, as the unpacking of quantised weights does, for the interpreter.

A register holds as many neighbouring elements as `pack` asks for and 32 bits have room for.
"""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import triton.language as tl
from numpy.typing import NDArray
from triton.runtime import interpreter

from warpwright.evaluator.backends.triton_numerics import broadcast_result

Words = NDArray[np.uint32]

_NUMBER = re.compile(r"(0x[0-9a-f]+|0|[1-9][0-9]*)u?", re.IGNORECASE)
_REGISTER_BYTES = 4


def _permute(low: Words, high: Words, selectors: Words) -> Words:
    """Each digit picks one of the eight bytes; its top bit asks for that byte's sign instead."""
    both = high.astype(np.uint64) << np.uint64(32) | low
    result: Any = np.zeros(1, np.uint32)
    for place in range(_REGISTER_BYTES):
        digit = selectors >> 4 * place
        byte = (both >> 8 * (digit & 7)).astype(np.uint32) & 0xFF
        result = result | np.where(digit & 8, (byte >> 7) * 0xFF, byte) << 8 * place
    return np.asarray(result, np.uint32)


def _look_up(a: Words, b: Words, c: Words, table: Words) -> Words:
    """Any function of three bits, from its truth table."""
    result = np.zeros(1, np.uint32)
    for row in range(8):
        matches = (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        result = result | matches * (table >> row & 1)
    return result


_INSTRUCTIONS: dict[str, Callable[..., Any]] = {
    "mov.b32": lambda a: a,
    "cvt.u32.u16": lambda a: a & 0xFFFF,
    "and.b32": np.bitwise_and,
    "or.b32": np.bitwise_or,
    "xor.b32": np.bitwise_xor,
    "shl.b32": np.left_shift,
    "shr.b32": np.right_shift,
    "shr.u32": np.right_shift,
    "prmt.b32": _permute,
    "lop3.b32": _look_up,
}


def execute(text: str, arguments: Sequence[Any], dtype: Any, pack: int) -> Any:
    """Its one result, or `None` if it is no such code."""
    program = _parse(text)
    if not program or not arguments or not isinstance(dtype, tl.dtype):
        return None
    tensors = [interpreter.interpreter_semantic.to_tensor(argument) for argument in arguments]
    arrays = np.broadcast_arrays(*(tensor.handle.data for tensor in tensors))
    kind = np.dtype(interpreter._get_np_dtype(dtype))
    if max(kind.itemsize, *(array.itemsize for array in arrays)) > _REGISTER_BYTES:
        return None
    results = [f"${n}" for n in range(-(-pack * kind.itemsize // _REGISTER_BYTES))]
    given = [words for array in arrays for words in _packed(array, pack)]
    registers = {f"${n}": words for n, words in enumerate(given, len(results))}
    try:
        for instruction, target, sources in program:
            registers[target] = instruction(*(_read(registers, source) for source in sources))
        words = np.stack([np.broadcast_to(registers[name], given[0].shape) for name in results], 1)
    except (KeyError, TypeError):  # an operand of another form
        return None
    values = words.view(kind)[:, :pack].reshape(-1)[: arrays[0].size].reshape(arrays[0].shape)
    return broadcast_result(interpreter.TensorHandle(values, dtype), tensors)


@functools.cache
def _parse(text: str) -> list[tuple[Callable[..., Any], str, list[str]]]:
    program = []
    for statement in text.strip().removeprefix("{").removesuffix("}").split(";"):
        match statement.replace(",", " ").split():
            case [] | [".reg", *_]:
                pass
            case [name, target, *sources] if name in _INSTRUCTIONS:
                program.append((_INSTRUCTIONS[name], target, sources))
            case _:
                return []
    return program


def _packed(array: NDArray[Any], pack: int) -> list[Words]:
    """The registers that hold each group of `pack` elements."""
    groups = np.pad(array.reshape(-1), (0, -array.size % pack)).reshape(-1, pack).view(np.uint8)
    whole = np.pad(groups, ((0, 0), (0, -groups.shape[1] % _REGISTER_BYTES)))
    return list(whole.view(np.uint32).T)


def _read(registers: dict[str, Words], operand: str) -> Words:
    number = _NUMBER.fullmatch(operand)
    return np.array([int(number[1], 0)], np.uint32) if number else registers[operand]
