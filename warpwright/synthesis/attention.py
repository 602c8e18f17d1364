"""Recognises attention from its maths: a product whose weights come from another product."""

from collections.abc import Mapping
from dataclasses import replace

from warpwright.analysis.sizes import ZERO, Poly
from warpwright.synthesis.attention_weights import weighted_sum
from warpwright.synthesis.fusion import by_dependence
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.axes import fills
from warpwright.synthesis.ir.expr import (
    Buffer,
    Column,
    Dot,
    Expr,
    Load,
    Mix,
    Reduce,
    Unsupported,
    bound_axes,
    find,
    load,
)
from warpwright.synthesis.ir.program import Program, Stage, Store, definitions, running
from warpwright.synthesis.ir.rewrite import Rewriter
from warpwright.synthesis.ir.softmaxes import taken_apart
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
        value = weighted_sum(expander(weights), values, dot)
        stages = []
        if len(find(Mix, [value])) > 1:
            first, row = _with_one_mix(value), running(stage.row)
            buffer = Buffer(f"first_{stage.stores[0].buffer.name}", (stage.rows,), "float32")
            stages.append(replace(stage, stores=(Store(buffer, row, first),)))
            value = Rewriter(parts={first: load(buffer, row)})(value)
        stages.append(stage.rewritten(Rewriter(parts={dot: value})))
        for mixed in stages:
            attention_axes(mixed, sizes)
    except Unsupported:
        return None
    return stages, expander


def _with_one_mix(value: Expr) -> Expr:
    """Its first and largest part that is one attention."""
    while len(find(Mix, [value])) > 1:
        value = next(arg for arg in value.args if find(Mix, [arg]))
    return value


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


def _keys(mixed: Stage) -> Poly:
    return next(axis.extent for axis in bound_axes(mixed.values) if isinstance(axis, Column))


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
