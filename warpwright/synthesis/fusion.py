"""Joins stages into kernels.

Two stages join when one's elements can be laid over the other's rows and columns so that whatever
the second reads from the first was computed at that very row and column. Layouts are guessed from
the addresses and then verified, so a poor guess costs a kernel and never a wrong result.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from warpwright.analysis.sizes import ONE, ZERO, Poly, exact_quotient, nonnegative, product, total
from warpwright.synthesis.ir.axes import Nest
from warpwright.synthesis.ir.expr import Buffer, Expr, Load, Walk, find, variables_of
from warpwright.synthesis.ir.program import (
    Program,
    Stage,
    Step,
    Store,
    flatten,
    running,
    strides_of,
    unflatten,
)
from warpwright.synthesis.ir.rewrite import Rewriter
from warpwright.synthesis.ir.walks import is_walkable

MOST_PER_ROW = 16
"""A stage with this many results for each row of another joins it as that many stores."""
TALLEST = 160
"""A longer chain of operations is not put in one kernel."""

Join = Callable[[Stage, Stage], Stage | None]
"""One stage for an earlier and a later one, if there is such a stage."""


def fuse(program: Program, join: Join | None = None) -> Program:
    steps = list(program.steps)
    refused: set[tuple[Stage, Stage]] = set()
    while joined := next(_with_one_join(steps, refused, join or _joined), None):
        steps = joined
    return replace(program, steps=tuple(steps)).pruned()


def _with_one_join(
    steps: list[Step], refused: set[tuple[Stage, Stage]], join: Join
) -> Iterator[list[Step]]:
    for late, second in enumerate(steps):
        for early in reversed(range(late)):
            first = steps[early]
            if not (isinstance(first, Stage) and isinstance(second, Stage)):
                continue
            if (first, second) in refused or not second.reads & (first.writes | first.reads):
                continue
            free, bound = by_dependence(first, steps[early + 1 : late])
            if any(step.writes & (second.reads | second.writes) for step in bound):
                continue
            if stage := join(first, second):
                yield [*steps[:early], *free, stage, *bound, *steps[late + 1 :]]
            refused.add((first, second))


def by_dependence(source: Step, steps: list[Step]) -> tuple[list[Step], list[Step]]:
    """The steps that do not depend on `source`, and those that do."""
    free: list[Step] = []
    bound: list[Step] = []
    tainted = set(source.writes)
    for step in steps:
        if (step.reads | step.writes) & tainted:
            bound.append(step)
            tainted |= step.writes
        else:
            free.append(step)
    return free, bound


def _joined(first: Stage, second: Stage) -> Stage | None:
    if first.multiplies or second.multiplies:
        return None
    if (first.rows, first.columns) == (second.rows, second.columns):
        pairs = iter([(first, second)])
    elif second.is_pointwise and not first.is_pointwise:
        pairs = ((first, laid) for laid in _laid_over(second, first))
    elif first.is_pointwise and not second.is_pointwise:
        pairs = ((laid, second) for laid in _laid_over(first, second))
    else:
        return None
    return next(filter(None, (verified(*pair) for pair in pairs)), None)


def verified(first: Stage, second: Stage) -> Stage | None:
    """One stage that does the work of both, if they meet only at their own positions."""
    written = {(store.buffer, store.offset): store.value for store in first.stores}
    fed = [load for load in second.loads if load.buffer in first.writes]
    shared = any(not load.offset.is_size for load in set(first.loads) & set(second.loads))
    if not (fed or shared) or any((load.buffer, load.offset) not in written for load in fed):
        return None
    if first.writes & second.writes or {*fed} & {*find(Load, second.lookups)}:
        return None
    parts: dict[Expr, Expr] = {load: written[load.buffer, load.offset] for load in fed}
    stores = first.stores + second.rewritten(Rewriter(parts=parts)).stores
    origins = tuple(dict.fromkeys(first.origins + second.origins))
    joined = Stage(first.rows, first.columns, stores, origins)
    if max(value.height for value in joined.values) > TALLEST:
        return None
    return None if find(Walk, joined.values) and not is_walkable(joined) else joined


def _laid_over(pointwise: Stage, host: Stage) -> Iterator[Stage]:
    """The element-wise stage in terms of the host's row and column, in each way worth trying."""
    row, column = running(host.row), host.column.poly
    whole = pointwise.rows == host.rows * host.columns
    if not whole and pointwise.rows != host.rows:
        yield from _a_few_for_each_row(pointwise, host)
        return
    places = [row * host.columns + column if whole else row]
    nest = Nest.of(pointwise).refined()
    for load in find(Load, nest.values):
        for store in host.stores:
            if (
                store.buffer == load.buffer
                and (place := _place(nest, load, store, host)) is not None
            ):
                places.append(place)
    for place in dict.fromkeys(places):
        stores = pointwise.rewritten(Rewriter({pointwise.row: place})).stores
        yield Stage(host.rows, host.columns, stores, pointwise.origins)


def _a_few_for_each_row(pointwise: Stage, host: Stage) -> Iterator[Stage]:
    share = exact_quotient(pointwise.rows, host.rows)
    count = (share and share.constant) or 0
    if not (0 < count <= MOST_PER_ROW and pointwise.reads & host.writes):
        return
    extents = [axis.extent for axis in Nest.of(pointwise).refined().axes]
    strides = [stride for n, stride in zip(extents, strides_of(extents), strict=True) if n == count]
    row = running(host.row)
    for stride in dict.fromkeys([ONE, *strides]):
        first = row // stride * stride * count + row % stride
        places = (Rewriter({pointwise.row: first + stride * at}) for at in range(count))
        stores = tuple(store for place in places for store in pointwise.rewritten(place).stores)
        yield Stage(host.rows, host.columns, stores, pointwise.origins)


def _place(nest: Nest, load: Load, store: Store, host: Stage) -> Poly | None:
    """The flat position in `nest` at which `load` reads what `store` writes.

    A store reaches each address once, so if the addresses agree, each position is visited once.
    """
    strides = {axis: load.offset.stride(axis) for axis in nest.axes}
    backward = {axis for axis, stride in strides.items() if not nonnegative(stride)}
    start = load.offset.strides.get((), ZERO) + total(strides[a] * (a.extent - 1) for a in backward)
    spare = [axis for axis in nest.axes if strides[axis] == 0]
    spread = [axis.extent for axis in spare]
    if spare and (host.column in variables_of(store.offset) or product(spread) != host.columns):
        return None
    at = dict(zip(spare, unflatten(host.column.poly, spread), strict=True))
    for axis in nest.axes:
        if axis in backward:
            at[axis] = axis.extent - 1 - (store.offset - start) // -strides[axis] % axis.extent
        elif axis not in at:
            at[axis] = (store.offset - start) // strides[axis] % axis.extent
    covered = host.rows * (
        host.columns if spare or host.column in variables_of(store.offset) else 1
    )
    extents = [axis.extent for axis in nest.axes]
    if product(extents) != covered or Rewriter(at).index(load.offset) != store.offset:
        return None
    return flatten([at[axis] for axis in nest.axes], extents)


def in_place(program: Program) -> Program:
    """Write an input's new value straight over it wherever nothing can still need the old one."""
    steps, mutations = list(program.steps), dict(program.mutations)
    for target, buffer in program.mutations.items():
        if buffer == target:
            continue
        at = next(number for number, step in enumerate(steps) if buffer in step.writes)
        stage = steps[at]
        if isinstance(stage, Stage) and not any(
            {target, buffer} & s.reads for s in steps[at + 1 :]
        ):
            store, *others = (store for store in stage.stores if store.buffer == buffer)
            if not others and _reads_only_what_it_writes(stage, target, store):
                stores = (replace(s, buffer=target) if s is store else s for s in stage.stores)
                steps[at], mutations[target] = replace(stage, stores=tuple(stores)), target
    return replace(program, steps=tuple(steps), mutations=mutations)


def _reads_only_what_it_writes(stage: Stage, target: Buffer, store: Store) -> bool:
    own = all(load.offset == store.offset for load in stage.loads if load.buffer == target)
    each_element = stage.is_pointwise or stage.column in variables_of(store.offset)
    return own and each_element and not stage.multiplies
