"""Recognises attention from its maths: a product whose weights come from another product."""

from collections.abc import Mapping
from dataclasses import replace

from warpwright.analysis.dtypes import HALF
from warpwright.analysis.sizes import ZERO, Poly
from warpwright.synthesis.fusion import by_dependence
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.axes import fills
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
    load,
)
from warpwright.synthesis.ir.program import Program, Stage, Store, definitions, running
from warpwright.synthesis.ir.rewrite import Rewriter
from warpwright.synthesis.ir.softmaxes import Term, taken_apart, terms_of
from warpwright.synthesis.shapes import attention_axes, softmax_statistics


def with_attention(program: Program, sizes: Mapping[str, int]) -> Program:
    """Each such pair as one stage, wherever nothing else needs the scores."""
    for number, stage in enumerate(program.steps):
        if isinstance(stage, Stage) and (found := _as_stages(stage, program, sizes)):
            (*earlier, mixed), expander = found
            steps = [*program.steps[:number], *earlier, mixed, *program.steps[number + 1 :]]
            tried = _with_late_division(replace(program, steps=tuple(steps)), mixed).pruned()
            tried = _with_statistics(tried, mixed, expander.rows)
            if not any(step.writes & expander.products for step in tried.steps):
                return with_attention(tried, sizes)
    return program


def products_in_attention(program: Program) -> frozenset[str]:
    values = [v for step in program.steps if isinstance(step, Stage) for v in step.values]
    mixes = find(Mix, values)
    return frozenset([*(mix.source for mix in mixes), *(dot.source for dot in find(Dot, mixes))])


def as_attention(stage: Stage, program: Program, sizes: Mapping[str, int]) -> Stage | None:
    found = _as_stages(stage, program, sizes)
    return found[0][0] if found and len(found[0]) == 1 else None


def _as_stages(
    stage: Stage, program: Program, sizes: Mapping[str, int]
) -> "tuple[list[Stage], _Expander] | None":
    """Weights that are a sum or difference of two softmaxes take two."""
    dots, keys = find(Dot, stage.values), bound_axes(stage.values)
    if len(dots) != 1 or dots[0].compensated or len(keys) != 1 or find(Mix, stage.values):
        return None
    dot, key = dots[0], keys[0]
    weights, values = map(Rewriter({key: Column("col", key.extent).poly}), dot.args)
    expander = _Expander(program, key.extent)
    try:
        value = _mixed(expander(weights), values, dot)
        stages = []
        if len(find(Mix, [value])) > 1:
            first, row = value.args[0], running(stage.row)
            buffer = Buffer(f"first_{stage.stores[0].buffer.name}", (stage.rows,), "float32")
            stages.append(replace(stage, stores=(Store(buffer, row, first),)))
            value = Rewriter(parts={first: load(buffer, row)})(value)
        stages.append(stage.rewritten(Rewriter(parts={dot: value})))
        for mixed in stages:
            attention_axes(mixed, sizes)
    except Unsupported:
        return None
    return stages, expander


class _Expander:
    """Writes reads of scores, and of reductions over the keys, as what they were computed from."""

    def __init__(self, program: Program, keys: Poly) -> None:
        self._stages, self._keys = definitions(program), keys
        self._rewriter, self._apart = Rewriter(swap=self._definition), taken_apart(keys)
        self.products: set[Buffer] = set()
        self.rows: set[Poly] = set()
        """Where the reductions were read."""

    def __call__(self, value: Expr) -> Expr:
        return self._apart(self._rewriter(value))

    def _definition(self, node: Expr) -> Expr | None:
        if not isinstance(node, Load) or node.margins or node.buffer not in self._stages:
            return None
        stage = self._stages[node.buffer]
        by_key = any(isinstance(axis, Column) for axis in node.variables)
        value = Rewriter({stage.row: node.offset})(stage.values[0])
        if stage.multiplies and by_key and not find(Mix, [value]):
            self.products.add(node.buffer)
            return value
        if by_key or not isinstance(value, Reduce):
            return None
        expanded = (
            self._rewriter(value) if stage.columns == self._keys else self._sunk(value, stage)
        )
        if expanded is None or not find(Dot, [expanded]):
            return None
        self.rows.add(node.offset)
        return expanded

    def _sunk(self, value: Reduce, stage: Stage) -> Expr | None:
        """A reduction over the scores and one more number, a sink, at either end of them."""
        if stage.columns != self._keys + 1 or value.kind not in ops.COMBINE:
            return None
        key = Column("col", self._keys).poly
        for scores, sink in ((key, self._keys), (key + 1, ZERO)):
            many, one = (Rewriter({stage.column: at})(value.args[0]) for at in (scores, sink))
            if not any(self._is_product(x.buffer) for x in find(Load, [one])):
                return self._rewriter(ops.fold(value.kind, [replace(value, args=(many,)), one]))
        return None

    def _is_product(self, buffer: Buffer) -> bool:
        return buffer in self._stages and self._stages[buffer].multiplies


def _mixed(weights: Expr, values: Expr, dot: Dot) -> Expr:
    """The weighted sum of values, with what does not vary along the keys taken out of it."""
    if ops.rounding_of(weights) in HALF:
        return _unrounded(weights, values, dot)
    choice = ops.operands(weights, "where")
    if choice and not _by_key(choice[0]) and choice[1] == const(0):
        return ops.where(choice[0], 0, _mixed(choice[2], values, dot))
    if (parts := ops.operands(weights, "div")) and not _by_key(parts[1]):
        return ops.div(_mixed(parts[0], values, dot), parts[1])
    if factors := ops.operands(weights, "mul"):
        for softmax, gate in (factors, factors[::-1]):
            if find(Reduce, [softmax]) and not find(Reduce, [gate]):
                return _gated(_mixed(softmax, values, dot), gate)
    for name in ("add", "sub"):
        if (parts := ops.operands(weights, name)) and all(find(Reduce, [x]) for x in parts):
            return ops.op(name, *(_mixed(part, values, dot) for part in parts))
    if not find(Reduce, [weights]):
        return Mix("float32", (weights, values), dot.operands, dot.source)
    (term, factor), *others = (terms_of(weights) or {Term(): weights}).items()
    if others or not term.weight or term.centre:
        raise Unsupported("the weights are no softmax")
    return ops.mul(
        Mix("float32", (term.gate, values, term.weight), dot.operands, dot.source), factor
    )


def _unrounded(weights: Expr, values: Expr, dot: Dot) -> Expr:
    """Weights that fit float16 may not fit it without their divisor, unless they are a softmax."""
    exact = weights.args[0]
    mixed = _mixed(exact, values, dot)
    if ops.rounding_of(weights) != "float16" or all(mix.args[2:] for mix in find(Mix, [mixed])):
        return mixed
    if find(Reduce, [exact]):
        raise Unsupported("the weights are normalised before they are narrowed")
    return Mix("float32", (exact, values), dot.operands, dot.source)


def _gated(value: Expr, gate: Expr) -> Expr:
    mixes = find(Mix, [value])
    parts: dict[Expr, Expr] = {
        mix: replace(mix, args=(ops.mul(mix.args[0], gate), *mix.args[1:])) for mix in mixes
    }
    return Rewriter(parts=parts)(value)


def _keys(mixed: Stage) -> Poly:
    return next(axis.extent for axis in bound_axes(mixed.values) if isinstance(axis, Column))


def _by_key(value: Expr) -> bool:
    return any(isinstance(axis, Column | Depth) for axis in value.variables)


def _with_statistics(program: Program, mixed: Stage, rows: set[Poly]) -> Program:
    """Attention stores the scores' maxima and sums where others read them too."""
    if mixed not in program.steps or len(rows) != 1:
        return program
    (row,), wanted = rows, softmax_statistics(find(Mix, mixed.values)[0])
    expander = _Expander(program, _keys(mixed))
    stores = {
        stage: Store(buffer, row, value)
        for buffer, stage in definitions(program).items()
        if not stage.is_pointwise and (value := expander(load(buffer, row))) in wanted
    }
    if not stores or not all(map(fills, stores.values())):
        return program
    joined = replace(mixed, stores=(*mixed.stores, *stores.values()))
    steps = [step for step in program.steps if not (isinstance(step, Stage) and step in stores)]
    at = steps.index(mixed)
    free, bound = by_dependence(joined, steps[:at])
    if any(step.writes & joined.reads for step in bound):
        return program
    return replace(program, steps=(*free, joined, *bound, *steps[at + 1 :])).pruned()


def _with_late_division(program: Program, mixed: Stage) -> Program:
    """Where the sum of the weights divides the product afterwards, the same pass supplies it."""
    readers = [s for s in program.steps if s.reads & mixed.writes]
    reader = readers[0] if len(readers) == 1 else None
    if not isinstance(reader, Stage) or not reader.is_pointwise or reader.multiplies:
        return program
    own = [load for load in reader.loads if load.buffer in mixed.writes]
    parts: dict[Expr, Expr] = {
        load: Rewriter({mixed.row: load.offset})(mixed.values[0]) for load in own
    }
    expander = _Expander(program, _keys(mixed))
    stores = tuple(replace(store, value=expander(store.value)) for store in reader.stores)
    joined = replace(reader, stores=stores, origins=mixed.origins).rewritten(Rewriter(parts=parts))
    try:
        attention_axes(joined)
    except Unsupported:
        return program
    if stores == reader.stores or any(load.margins for load in own):
        return program
    return replace(program, steps=tuple(joined if s is reader else s for s in program.steps))
