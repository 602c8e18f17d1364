"""What a stage that goes step by step can hold."""

from warpwright.synthesis.ir.expr import (
    Expr,
    Lane,
    Reduce,
    Scan,
    Walk,
    find,
    variables_of,
    walk,
)
from warpwright.synthesis.ir.program import Stage


def lanes_of(stage: Stage) -> list[Lane]:
    found = {axis for node in walk(stage.values) for axis in node.variables}
    return sorted(axis for axis in found if isinstance(axis, Lane))


def is_walkable(stage: Stage) -> bool:
    """Whether one loop over the steps gives every value, each state in one way."""
    walks = find(Walk, stage.values)
    rules: dict[Expr, tuple[Expr, Expr]] = {}
    agree = all(
        rules.setdefault(state, rule) == rule for w in walks for state, rule in w.states.items()
    )
    each_step = [s.value for s in stage.stores if stage.column in variables_of(s.offset)]
    return (
        agree
        and len(lanes_of(stage)) <= 1
        and not find(Reduce, stage.values)
        and len(find(Scan, stage.values)) == len(walks)
        and not find(Walk, [arg for w in walks for arg in w.args])
        and all(w.kind == "steps" for w in find(Walk, each_step))
    )
