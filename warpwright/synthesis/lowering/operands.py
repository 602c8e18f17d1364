"""Storing a computed operand of a product, so that each tile does not compute it again."""

from warpwright.analysis.sizes import ONE, Floor, Poly, Var, exact_quotient
from warpwright.synthesis.ir.expr import Load, find
from warpwright.synthesis.ir.rewrite import Rewriter
from warpwright.synthesis.lowering.builder import Builder
from warpwright.synthesis.lowering.tensor import Tensor


def stored_operand(b: Builder, operand: Tensor) -> Tensor:
    """Matrices that repeat, as grouped heads' keys do, are stored once, and none is transposed."""
    repeats = _repeats(operand)
    if repeats == ONE:
        return _in_its_own_order(b, operand)
    count, *matrix = operand.shape
    distinct = Tensor(
        [count // repeats, *matrix], operand.dtype, lambda at: operand([at[0] * repeats, *at[1:]])
    )
    distinct.origins = operand.origins
    stored = _in_its_own_order(b, distinct)
    return Tensor(operand.shape, operand.dtype, lambda at: stored([at[0] // repeats, *at[1:]]))


def _repeats(operand: Tensor) -> Poly:
    """How many matrices in a row of a batch are the same."""
    if operand.rank != 3:
        return ONE
    (matrix, *_), element = operand.sample()
    offsets = (load.offset for load in find(Load, [element]))
    divisors = [
        atom.denominator
        for offset in offsets
        for atom in offset.atoms()
        if isinstance(atom, Floor) and atom.numerator == matrix.poly
    ]
    for repeats in dict.fromkeys([matrix.extent, *divisors]):
        if groups := exact_quotient(matrix.extent, repeats):
            group, member = Var("group", groups), Var("member", repeats)
            split = Rewriter({matrix: group.poly * repeats + member.poly})(element)
            if member not in split.variables:
                return repeats
    return ONE


def _in_its_own_order(b: Builder, operand: Tensor) -> Tensor:
    """By columns, if that is how what it is computed from lies in memory."""
    (*_, row, column), element = operand.sample()
    offsets = [x.offset for x in find(Load, [element]) if {row, column} <= x.variables]
    order = list(range(operand.rank))
    if offsets and all(offset.stride(row) == ONE != offset.stride(column) for offset in offsets):
        order[-2:] = order[-1], order[-2]
    return b.laid_out(operand, order, "operand")
