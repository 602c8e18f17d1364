"""Matrix products: of two inputs, with a layer's weights, and with quantised weights."""

from dataclasses import replace

from warpwright.agents.vocabulary import layouts
from warpwright.agents.vocabulary.operation import BIAS, Operation, Place, Use
from warpwright.agents.vocabulary.operations.quantisation import GROUP_SIZE
from warpwright.agents.vocabulary.program import Axis, Program, Value
from warpwright.agents.vocabulary.sizes import SHAPE, Size
from warpwright.agents.vocabulary.words import COUNT, listed
from warpwright.contract.errors import RequestError

COLUMNS = Axis("n", 4096, ("features_out", "columns"))
OPERANDS = (
    rf"(?:{SHAPE})(?:\s(?:by|times|with)\s|\s?@\s?)(?:an?\s)?(?:{SHAPE})"
    rf"|\((?:{SHAPE})\)\s?[x*@]\s?\((?:{SHAPE})\)"
)
_ROWS = Axis("m", 4096, ("tokens", "rows", "seq"))
_INNER = Axis("k", 4096, ("features_in", "hidden", "inner", "dim"))
_FEATURES_IN = Axis("features_in", 4096, ("hidden", "k", "dim", "size", "width"))
_FEATURES_OUT = Axis("features_out", 4096, ("n", "vocab", "inner", "experts"))
_TO = r"(?:to|->)"
_QUANTISED = {
    "int4": r"w4 a16|(?:int4|4 bit)(?: quantised)?(?: weights?)?(?: only)?|gptq|awq",
    "int8_weights": r"w8 a16|(?:int8|8 bit) weights?(?: only)?|weight only int8",
    "int8": r"w8 a8|int8",
    "fp8": r"(?:fp8|float8)(?: e4m3(?:fn)?)?",
    "group_size": GROUP_SIZE,
    "use": r"decod(?:e|ing)",
}
_SMALL_SCALE = "torch.rand({shape}{dtype}) / 100"
_BYTES = {
    "int8": "torch.randint(-127, 128, ({shape},){dtype})",
    "float8_e4m3fn": "torch.randn({shape}).to(torch.{type})",
}


def _sizes(program: Program, phrase: str) -> list[Size]:
    return [Size((value,), phrase) for value in program.sizes.counts(phrase)]


def matmul_axes(program: Program, use: Use, transposed: bool = False) -> tuple[str, ...]:
    """The left operand's axes. The right one's columns are left among the sizes, as `n`."""
    named, shape = program.sizes.named, layouts.take_shape(program)
    if "operands" in use.said:
        shape = _from_operands(
            program, use.said["operands"], transposed or "transposed" in use.said
        )
    elif len(shape) == 2:
        program.assume(f"{shape[0].phrase} is the left matrix.")
        shape = (shape[0], named.pop("n", shape[1]), shape[1])
    elif len(shape) in (3, 4):
        program.assume(f"{shape[0].phrase} is read as {'batch x ' * (len(shape) - 3)}M x N x K.")
    elif shape:
        raise RequestError(f"{shape[0].phrase!r} is no matrix product.", "Give M x N x K.")
    elif "size" in named:
        shape = (named.pop("size"),) * 3
    *batch, m, n, k = shape or (None, None, None)
    if n:
        program.sizes.add("n", n)
    is_batched = batch or "batched" in use.said or program.given("batch")
    leading = [program.size(layouts.BATCH, *batch)] if is_batched else []
    return (*leading, program.size(_ROWS, m), program.size(_INNER, k))


def _from_operands(program: Program, phrase: str, transposed: bool) -> tuple[Size, ...]:
    """A matrix that is used transposed may be given as it is stored, or as it is used."""
    sizes = _sizes(program, phrase)
    left, right = sizes[: len(sizes) // 2], sizes[len(sizes) // 2 :]
    if transposed and left[-1] == right[-1]:
        right[-2:] = reversed(right[-2:])
    if len(sizes) not in (4, 6) or left[-1] != right[-2] or left[:-2] != right[:-2]:
        raise RequestError(f"The matrices {phrase!r} cannot be multiplied.", "Give M x K by K x N.")
    return (*left[:-1], right[-1], left[-1])


def _matmul(program: Program, use: Use, x: Value) -> Value:
    columns = program.size(COLUMNS)
    if quantised := _quantised(program, use, x, columns):
        return quantised
    batch = x.axes[:-2] if use.is_first else ()
    if "transposed" in use.said:
        code = f"{x} @ {program.input('b', (*batch, columns, x.axes[-1]), x.dtype)}.mT"
    else:
        code = f"{x} @ {program.input('b', (*batch, x.axes[-1], columns), x.dtype)}"
    return x.becomes(code, (*x.axes[:-1], columns))


def _matvec(program: Program, use: Use, x: Value) -> Value:
    return x.becomes(f"{x} @ {program.input('v', x.axes[-1:], x.dtype)}", x.axes[:-1])


def _linear_input(program: Program, use: Use) -> Value:
    last = replace(_FEATURES_IN, name="hidden") if program.given("hidden") else _FEATURES_IN
    if program.sizes.shape and "features" not in use.said:
        program.assume(f"{program.sizes.shape[0].phrase} is the input's shape, not the weight's.")
    return program.input("x", layouts.rows(program, last))


def _linear(program: Program, use: Use, x: Value) -> Value:
    is_head = "head" in use.said or use.followed_by == "cross-entropy"
    axis = replace(layouts.VOCAB, nouns=("features_out", "n")) if is_head else _FEATURES_OUT
    stated = None
    if "features" in use.said:
        *features_in, stated = _sizes(program, use.said["features"])
        for size in features_in:
            program.expect(x.axes[-1], size)
    columns = program.size(axis, stated)
    if quantised := _quantised(program, use, x, columns):
        bias = (
            f" + {program.input('bias', (columns,), quantised.dtype)}" if use.flag("bias") else ""
        )
        return quantised.becomes(quantised.code + bias)
    if (biased := use.flag("bias")) is None:
        biased = not is_head and use.followed_by != "bias"
        if use.followed_by != "bias":
            program.assume(f"The linear layer has {'a' if biased else 'no'} bias.")
    options = f"{'' if biased else 'bias=False, '}dtype=torch.{x.dtype}"
    layer = program.member(
        "head" if is_head else "linear", f"nn.Linear({x.axes[-1]}, {columns}, {options})"
    )
    return x.becomes(f"{layer}({x})", (*x.axes[:-1], columns))


def _quantised(program: Program, use: Use, x: Value, columns: str) -> Value | None:
    kinds = [kind for kind in ("int4", "int8_weights", "int8", "fp8") if kind in use.said]
    if len(kinds) > 1 or ("group_size" in use.said and kinds != ["int4"]):
        said = listed(repr(use.said[name]) for name in (*kinds, "group_size") if name in use.said)
        raise RequestError(
            f"A product cannot be quantised as {said}.", "Groups go with int4 weights."
        )
    if not kinds:
        return None
    axes, depth = (*x.axes[:-1], columns), x.axes[-1]
    if kinds == ["int4"]:
        return x.becomes(f"{x} @ {_int4_weight(program, use, x, columns)}.T", axes)
    stored = "float8_e4m3fn" if kinds == ["fp8"] else "int8"
    weight = program.input("weight", (columns, depth), stored, _BYTES[stored])
    program.assume(f"Weights are {stored}, with one scale for each output feature.")
    if kinds == ["int8_weights"]:
        scale = program.input("scale", (columns,), x.dtype, _SMALL_SCALE)
        return x.becomes(f"({x} @ {weight}.to({x}.dtype).T) * {scale}", axes)
    if not use.is_first:
        raise RequestError(
            f"A product of {stored} inputs must come first.", "Ask for it on its own."
        )
    program.assume(f"The input is {stored} too, with one scale a row; the result is {x.dtype}.")
    program.inputs[x.code] = replace(x, dtype=stored), _BYTES[stored]
    rows = program.input("row_scale", (*x.axes[:-1], "1"), "float32", _SMALL_SCALE)
    scale = program.input("column_scale", (columns,), "float32", _SMALL_SCALE)
    product = program.let("product", f"{x}.float() @ {weight}.float().T")
    return x.becomes(f"({product} * {rows} * {scale}).to(torch.{x.dtype})", axes)


def _int4_weight(program: Program, use: Use, x: Value, columns: str) -> str:
    group, depth = use.count(program, "group_size", 128), x.axes[-1]
    program.require(
        f"({depth}) % {group} == ({depth}) % 2 == 0",
        f"pairs and groups of {group} must divide the input",
    )
    program.assume("Weights are packed two to a byte, low half first, with a zero point of 8.")
    fill = "torch.randint(0, 256, ({shape},){dtype})"
    packed = program.input("packed", (columns, f"({depth}) // 2"), "uint8", fill)
    scale = program.input("scale", (columns, f"({depth}) // {group}"), x.dtype, _SMALL_SCALE)
    nibbles = program.let("nibbles", f"torch.stack(({packed} & 15, {packed} >> 4), dim=-1)")
    groups = program.let(
        "groups", f"{nibbles}.view({packed}.shape[0], -1, {group}).to({x}.dtype) - 8"
    )
    return program.let("weight", f"({groups} * {scale}[..., None]).view({packed}.shape[0], -1)")


OPERATIONS = (
    Operation(
        "matmul",
        r"(?P<batched>bmm|batch(?:ed)? (?:mat mul|gemm|matrix multipl(?:y|ication)))"
        r"|(?:square )?(?:mat mul|gemm|mm|matrix (?:matrix )?(?:multipl(?:y|ication)|product))"
        r"|(?<!wise\s)multiply two(?=[^,.;]*matrices)",
        _matmul,
        {
            **_QUANTISED,
            "operands": rf"{OPERANDS}|(?:{SHAPE})\sand\s(?:an?\s)?(?:{SHAPE})",
            "transposed": r"(?:b|(?:the )?(?:second|right) (?:matrix|operand)) transposed"
            r"|transposed b",
            "order": r"m x n x k|mnk",
        },
        layout=lambda program, use: program.input("a", matmul_axes(program, use)),
        place=Place.PRODUCT,
    ),
    Operation(
        "matrix-vector product",
        r"gemv|mat vec|matrix vector(?: (?:product|multipl(?:y|ication)))?",
        _matvec,
        layout=lambda program, use: program.input(
            "a",
            layouts.fixed(program, _ROWS, replace(_INNER, nouns=("n", "columns", *_INNER.nouns))),
        ),
        place=Place.PRODUCT,
    ),
    Operation(
        "linear",
        r"(?P<head>(?:lm|language model(?:ling)?) head|unembedding)"
        rf"|(?:linear(?: projection)?|dense|fully connected|fc|(?:(?:up|down|output) )?projection)"
        rf"(?:\((?P<features>{COUNT},\s{COUNT})\))?",
        _linear,
        {**BIAS, **_QUANTISED, "features": rf"(?:from )?({COUNT} {_TO} {COUNT}) features"},
        {"features": rf"(?:from )?({COUNT} {_TO} {COUNT})|to ({COUNT})"},
        layout=_linear_input,
        place=Place.PRODUCT,
    ),
)
