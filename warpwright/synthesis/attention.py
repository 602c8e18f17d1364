"""Recognises attention from its maths: a product whose weights come from another product."""

from dataclasses import replace

from warpwright.analysis.sizes import Poly, Var
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.expr import (
    Buffer,
    Column,
    Depth,
    Dot,
    Expr,
    Load,
    Mix,
    Reduce,
    Unsupported,
    bound_axes,
    const,
    find,
)
from warpwright.synthesis.ir.program import Program, Stage, definitions
from warpwright.synthesis.ir.rewrite import Rewriter
from warpwright.synthesis.shapes import attention_axes


def with_attention(program: Program) -> Program:
    """Each such pair as one stage, wherever nothing else needs the scores."""
    for number, stage in enumerate(program.steps):
        if isinstance(stage, Stage) and (found := as_attention(stage, program)):
            mixed, scores = found
            steps = [*program.steps[:number], mixed, *program.steps[number + 1 :]]
            tried = _with_late_division(replace(program, steps=tuple(steps)), mixed).pruned()
            if not any(step.writes & scores for step in tried.steps):
                return with_attention(tried)
    return program


def products_in_attention(program: Program) -> frozenset[str]:
    values = [v for step in program.steps if isinstance(step, Stage) for v in step.values]
    mixes = find(Mix, values)
    return frozenset([*(mix.source for mix in mixes), *(dot.source for dot in find(Dot, mixes))])


def as_attention(stage: Stage, program: Program) -> tuple[Stage, set[Buffer]] | None:
    dots, keys = find(Dot, stage.values), bound_axes(stage.values)
    if len(dots) != 1 or dots[0].compensated or len(keys) != 1 or find(Mix, stage.values):
        return None
    dot, key = dots[0], keys[0]
    weights, values = map(Rewriter({key: Column("col", key.extent).poly}), dot.args)
    expander = _Expander(program, key.extent)
    try:
        value = _mixed(expander(weights), values, dot)
        mixed = stage.rewritten(Rewriter(parts={dot: value}))
        attention_axes(mixed)
    except Unsupported:
        return None
    return mixed, expander.products


class _Expander:
    """Writes reads of scores, and of reductions over the keys, as what they were computed from."""

    def __init__(self, program: Program, keys: Poly) -> None:
        self._stages, self._keys = definitions(program), keys
        self._rewriter = Rewriter(swap=self._definition)
        self.products: set[Buffer] = set()

    def __call__(self, value: Expr) -> Expr:
        return self._rewriter(value)

    def _definition(self, node: Expr) -> Expr | None:
        if not isinstance(node, Load) or node.margins or node.buffer not in self._stages:
            return None
        stage = self._stages[node.buffer]
        by_key = any(isinstance(axis, Column) for axis in node.variables)
        value = Rewriter({stage.row: node.offset})(stage.values[0])
        if stage.multiplies and by_key and not find(Mix, [value]):
            self.products.add(node.buffer)
            return value
        if stage.columns == self._keys and not by_key and isinstance(value, Reduce):
            expanded = self(value)
            return expanded if find(Dot, [expanded]) else None
        return None


def _mixed(weights: Expr, values: Expr, dot: Dot) -> Expr:
    """The weighted sum of values, with what does not vary along the keys taken out of it."""
    if ops.rounding_of(weights):
        return _mixed(weights.args[0], values, dot)
    if (
        (choice := ops.operands(weights, "where"))
        and not _by_key(choice[0])
        and choice[1] == const(0)
    ):
        return ops.where(choice[0], 0, _mixed(choice[2], values, dot))
    if (parts := ops.operands(weights, "div")) and not _by_key(parts[1]):
        return ops.div(_mixed(parts[0], values, dot), parts[1])
    if factors := ops.operands(weights, "mul"):
        for softmax, gate in (factors, factors[::-1]):
            if find(Reduce, [softmax]) and not find(Reduce, [gate]):
                return _gated(_mixed(softmax, values, dot), gate)
    if not find(Reduce, [weights]):
        return Mix("float32", (weights, values), dot.operands, dot.source)
    shifted = [ops.operands(power, "sub") for power in ops.operands(weights, "exp")]
    if shifted and shifted[0]:
        score, peak = shifted[0]
        if peak == Reduce("float32", (score,), "max") and not find(Reduce, [score]):
            return Mix("float32", (const(1), values, score), dot.operands, dot.source)
    raise Unsupported("the weights are no softmax")


def _gated(value: Expr, gate: Expr) -> Expr:
    (mix,) = find(Mix, [value])
    return Rewriter(parts={mix: replace(mix, args=(ops.mul(mix.args[0], gate), *mix.args[1:]))})(
        value
    )


def _by_key(value: Expr) -> bool:
    return any(isinstance(axis, Column | Depth) for axis in value.variables)


def _with_late_division(program: Program, mixed: Stage) -> Program:
    """Where the sum of the weights divides the product afterwards, the same pass supplies it."""
    keys: list[Var] = [axis for axis in bound_axes(mixed.values) if isinstance(axis, Column)]
    readers = [s for s in program.steps if s.reads & mixed.writes]
    reader = readers[0] if len(readers) == 1 else None
    if not isinstance(reader, Stage) or not reader.is_pointwise or reader.multiplies:
        return program
    own = [load for load in reader.loads if load.buffer in mixed.writes]
    parts: dict[Expr, Expr] = {
        load: Rewriter({mixed.row: load.offset})(mixed.values[0]) for load in own
    }
    expander = _Expander(program, keys[0].extent)
    stores = tuple(replace(store, value=expander(store.value)) for store in reader.stores)
    joined = replace(reader, stores=stores, origins=mixed.origins).rewritten(Rewriter(parts=parts))
    try:
        attention_axes(joined)
    except Unsupported:
        return program
    if stores == reader.stores or any(load.margins for load in own):
        return program
    return replace(program, steps=tuple(joined if s is reader else s for s in program.steps))
