"""Which of a row's reductions can share a pass, recognised from their maths.

A maximum goes with the sum of `exp(x - maximum)` and with sums weighted by that, a mean with the
sum of `(x - mean)^2`, and an extreme with its place.
"""

from collections.abc import Iterable, Sequence

from warpwright.analysis.sizes import Poly
from warpwright.synthesis.emit.statistics import Exponential, Moments, Place, Statistic
from warpwright.synthesis.emit.weighted import Weighted
from warpwright.synthesis.ir import ops
from warpwright.synthesis.ir.expr import Expr, Reduce, find
from warpwright.synthesis.ir.softmaxes import term_of


def statistics(values: Iterable[Expr], columns: Poly) -> list[Statistic]:
    """The reductions among the values, paired where one pass serves two, operands first."""
    nodes = find(Reduce, values)
    sums = {node: term for node in nodes if (term := term_of(node))}
    if all(term.is_weight for term in sums.values()):
        return _in_pairs(nodes, columns)
    weighted = Weighted.of(sums)
    return [weighted, *_in_pairs([n for n in nodes if n not in weighted.members], columns)]


def _in_pairs(nodes: Sequence[Reduce], columns: Poly) -> list[Statistic]:
    found: dict[Reduce, Statistic] = {node: Statistic((node,)) for node in nodes}
    for node in nodes:
        if node.kind.startswith("arg"):
            extreme = Reduce(node.args[0].dtype, node.args[:1], node.kind.removeprefix("arg"))
            found[node] = Place((node, extreme) if extreme in found else (node,))
            if type(found.get(extreme)) is Statistic:
                del found[extreme]
        elif (pair := _pair(node, columns)) and type(found.get(pair.members[0])) is Statistic:
            found[pair.members[0]] = pair
            del found[node]
    return list(found.values())


def _pair(node: Reduce, columns: Poly) -> Statistic | None:
    if node.kind != "sum" or node.dtype != "float32":
        return None
    for power in ops.operands(node.args[0], "exp"):
        if parts := ops.operands(power, "sub"):
            peak = Reduce(node.dtype, parts[:1], "max")
            return Exponential((peak, node)) if parts[1] == peak else None
    factors = ops.operands(node.args[0], "mul")
    if factors and factors[0] == factors[1] and (parts := ops.operands(factors[0], "sub")):
        total = Reduce(node.dtype, parts[:1], "sum")
        count = ops.size(columns, node.dtype)
        if parts[1] in (ops.div(total, count), ops.mul(total, ops.div(1, count))):
            return Moments((total, node))
    return None


def passes(found: Sequence[Statistic]) -> list[list[Statistic]]:
    """The statistics in rounds: each needs only the results of earlier rounds."""
    rounds: list[list[Statistic]] = []
    done: set[Reduce] = set()
    while waiting := [s for s in found if s.members[0] not in done]:
        rounds.append([s for s in waiting if done.issuperset(find(Reduce, s.operands))])
        done.update(member for statistic in rounds[-1] for member in statistic.members)
    return rounds
