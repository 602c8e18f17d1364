"""From a request to an `Understanding`. The order of the steps decides who gets a word."""

import difflib
import re
from collections.abc import Sequence

from warpwright.agents.vocabulary import layouts
from warpwright.agents.vocabulary.dtypes import take_accumulation, take_dtype
from warpwright.agents.vocabulary.filler import take_filler
from warpwright.agents.vocabulary.formulas import take_formulas
from warpwright.agents.vocabulary.mentions import refuse_randomness, take_operations, take_settings
from warpwright.agents.vocabulary.operation import Use
from warpwright.agents.vocabulary.operations import OPERATIONS
from warpwright.agents.vocabulary.options import take_options
from warpwright.agents.vocabulary.order import FORMULA, in_order
from warpwright.agents.vocabulary.presets import take_preset
from warpwright.agents.vocabulary.program import Program, Value, tidy
from warpwright.agents.vocabulary.sizes import Sizes, shape_matrix, take_sizes
from warpwright.agents.vocabulary.words import COUNT, Words, count, listed, quoted
from warpwright.contract.contract import Reference
from warpwright.contract.errors import RequestError
from warpwright.contract.request import Understanding

_MAX_STEPS = 12
_SMALLEST_BARE_SIZE = 32
_MEND = (
    "Reword it, give the computation as a task file with --task, or let a model read it with "
    "--model."
)


def understand(text: str) -> Understanding:
    """Write the task that a request describes, or raise a `RequestError` that says why not."""
    words = Words(text)
    refuse_randomness(words)
    options, defaults = take_options(words), take_preset(words)
    take_accumulation(words)
    uses = take_operations(words, take_formulas(words))
    dtype, sizes = take_dtype(words), take_sizes(words)
    take_settings(words, uses, bare=True)
    _take_bare_size(words, sizes)
    chain = in_order(words, uses) if uses else []
    _refuse_unread(words, chain)

    usual = [use.operation.dtype for use in chain]
    program = Program(sizes, dtype or ("float32" if "float32" in usual else usual[0]), defaults)
    result = _write(program, chain)
    summary = _summary(words, chain)
    cells, ranges = shape_matrix(program.constants)
    assumptions = [
        *([f"The steps are: {summary}."] if len(chain) > 1 else []),
        *([] if dtype else [f"No dtype is given, so it is {program.dtype}."]),
        *_size_assumptions(program),
        *program.assumptions,
    ]
    names = (re.sub(r"\W+", "_", use.operation.name.lower()) for use in chain[:4])
    return options.model_copy(
        update={
            "name": "_".join(names),
            "reference": Reference(source=program.source(f"{summary}.", result)),
            "cells": cells,
            "ranges": ranges,
            "assumptions": tuple(dict.fromkeys(assumptions)),
        }
    )


def _summary(words: Words, chain: Sequence[Use]) -> str:
    text = ""
    for use in chain:
        name = use.operation.name
        text += "" if use.is_first else " and, beside it, " if use.is_beside else ", then "
        text += words.text[use.start : use.end] if name == FORMULA else name
    return text.replace('"', "'").replace("\\", "")


def _take_bare_size(words: Words, sizes: Sizes) -> None:
    """The one number of "LayerNorm(4096)". A small one is more likely a setting, and is left."""
    numbers = words.find(rf"(?<!-){COUNT}")
    if len(numbers) == 1 and not sizes.shape and not numbers[0][0].startswith("0"):
        is_whole = "." not in numbers[0][0] or numbers[0][0][-1].isalpha()
        if is_whole and count(numbers[0][0]) >= _SMALLEST_BARE_SIZE:
            sizes.add("size", sizes.read(numbers[0][0], numbers[0][0]))
            sizes.notes.append(f"The bare {numbers[0][0]} is read as a size.")
            words.use(*numbers[0].span())


def _refuse_unread(words: Words, chain: Sequence[Use]) -> None:
    take_filler(words)
    if unread := words.unread():
        names = {operation.name.lower(): operation.name for operation in OPERATIONS}
        close = [m for phrase in unread for m in difflib.get_close_matches(phrase, names, 1, 0.8)]
        hint = f"Did you mean {listed(names[name] for name in close)}? " if close else ""
        raise RequestError(
            f"This part of the request is not understood: {quoted(unread)}.", hint + _MEND
        )
    if not chain:
        raise RequestError(
            "The request names no operation.",
            'Say what to compute, as in "RMSNorm, bf16, 4k x 4096", or give a task file with '
            "--task.",
        )
    if len(chain) > _MAX_STEPS:
        raise RequestError(f"The request has more than {_MAX_STEPS} steps.", _MEND)


def _leader(chain: Sequence[Use]) -> Use | None:
    """The step that lays out the input. Only its operands can be given as two shapes."""
    leader = None
    for use in (use for use in chain if use.operation.layout):
        operands = use.said.get("operands")
        if leader and operands:
            raise RequestError(
                f"{operands!r} sizes a product, but {leader.operation.name} comes before it.",
                "Give the shape of the first input only, and name the other sizes.",
            )
        if not leader and (operands or use.is_first or use.operation.name != FORMULA):
            leader = use
    return leader


def _write(program: Program, chain: Sequence[Use]) -> Value:
    leader = _leader(chain)
    if leader and leader.operation.layout:
        value = leader.operation.layout(program, leader)
    else:
        value = program.input("x", layouts.rows(program))
    given = value
    for use in chain:
        if use.is_beside:
            program.extra_outputs.append(use.operation.build(program, use, given).code)
            continue
        given = program.named(value)
        if not use.operation.pointwise:
            given.require_axes(1, use.operation.name)
        value = use.operation.build(program, use, given)
    if unused := program.sizes.unused():
        steps = listed(dict.fromkeys(use.operation.name for use in chain))
        raise RequestError(
            f"In the request, {quoted(unused)} fits no size of {steps}, "
            f"which has {listed(program.constants)}.",
            "Leave it out, or call it by one of those names.",
        )
    program.check()
    return value


def _size_assumptions(program: Program) -> list[str]:
    assumed = [
        f"{n} = {size.values[0]}" for n, size in program.constants.items() if not size.phrase
    ]
    tensors = (
        f"{name} is {' x '.join(map(tidy, value.axes))}"
        for name, (value, _) in program.inputs.items()
    )
    return [
        f"Of the inputs, {listed(tensors)}.",
        *([f"Sizes that are not given: {listed(assumed)}."] if assumed else []),
        *program.sizes.notes,
    ]
