"""Joins a sum down the columns, such as a weight's gradient, to the stage that walks the rows.

Both read the same tensors, which then cross the memory bus once.
"""

from functools import partial

from warpwright.synthesis.emit.column_sums import LONGEST_ROW
from warpwright.synthesis.emit.kernel import Setting
from warpwright.synthesis.fusion import fuse, verified
from warpwright.synthesis.ir.expr import ColumnSum, Expr, Reduce, Scan, find, variables_of, walk
from warpwright.synthesis.ir.program import Program, Stage, running
from warpwright.synthesis.ir.rewrite import Rewriter


def with_column_sums(program: Program, setting: Setting) -> Program:
    return fuse(fuse(program, partial(_with_rows, setting)), _with_elements)


def _with_rows(setting: Setting, first: Stage, second: Stage) -> Stage | None:
    """The sums as `ColumnSum`s of a stage that holds whole rows in registers."""
    if (first.rows, first.columns) != (second.columns, second.rows):
        return None
    for host, sums in ((first, second), (second, first)):
        short = all(host.columns.at(sizes) <= LONGEST_ROW for sizes in setting.cells.values())
        if not (short and _only_sums(sums) and _walks_rows(host)):
            continue
        turned = _turned(sums, host)
        early, late = (host, turned) if host is first else (turned, host)
        late_sums = {store.buffer for store in early.stores if find(ColumnSum, [store.value])}
        if _share_elements(host, turned) and not late.reads & late_sums:
            return verified(early, late)
    return None


def _with_elements(first: Stage, second: Stage) -> Stage | None:
    """Element-wise work as stores of the stage that sums the same matrix down its columns."""
    for elements, sums in ((first, second), (second, first)):
        whole = elements.rows == sums.rows * sums.columns
        if elements.is_pointwise and not elements.multiplies and whole and _only_sums(sums):
            place = sums.column.poly * sums.rows + running(sums.row)
            stores = elements.rewritten(Rewriter({elements.row: place})).stores
            laid = Stage(sums.rows, sums.columns, stores, elements.origins)
            if _share_elements(laid, sums):
                return verified(*((laid, sums) if elements is first else (sums, laid)))
    return None


def _only_sums(stage: Stage) -> bool:
    """Whether it sums floats along its rows, and stores only what follows from those sums."""
    sums = find(Reduce, stage.values)
    return (
        not (stage.is_pointwise or stage.multiplies or stage.rows == 1)
        and not any(isinstance(node, Scan | ColumnSum) for node in walk(stage.values))
        and all(s.kind == "sum" and "float" in s.dtype and not find(Reduce, s.args) for s in sums)
        and all(stage.column not in variables_of(store.offset) for store in stage.stores)
        and all(find(Reduce, [value]) for value in stage.values)
    )


def _walks_rows(stage: Stage) -> bool:
    """Whether its rows lie along memory, and it has a value to store for each element."""
    stored = (store.offset.stride(stage.column) == 1 for store in stage.stores)
    return any(stored) and not (stage.multiplies or find(Scan, stage.values))


def _turned(sums: Stage, host: Stage) -> Stage:
    def down(node: Expr) -> Expr | None:
        return ColumnSum(node.dtype, node.args) if isinstance(node, Reduce) else None

    swapped = Rewriter({sums.row: host.column.poly, sums.column: host.row.poly}, swap=down)
    return Stage(host.rows, host.columns, sums.rewritten(swapped).stores, sums.origins)


def _share_elements(one: Stage, other: Stage) -> bool:
    """Whether they touch some whole matrix at the same places, so that joining saves a read."""

    def touched(stage: Stage) -> set[object]:
        places = [(x.buffer, x.offset) for x in stage.loads]
        places += [(store.buffer, store.offset) for store in stage.stores]
        return {place for place in places if variables_of(place[1]) >= {one.row, one.column}}

    return bool(touched(one) & touched(other))
