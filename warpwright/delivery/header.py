"""The comment at the top of `kernel.py`: its equation, its shapes and its figures."""

import ast
import textwrap
from collections.abc import Sequence

from warpwright.contract.ledger import Choice, Ledger, Setup
from warpwright.contract.readings import Timing
from warpwright.delivery.wording import INCUMBENTS, ONLY_IN_EVAL, duration, tensors
from warpwright.tools.pinning import parse

_LONGEST_EQUATION = 12


def header(ledger: Ledger, setup: Setup, choices: Sequence[Choice]) -> str:
    contract = setup.contract
    lines = [
        f"Written by Warpwright for {contract.target}. `ModelNew` drops in for the task's `Model`.",
        f"Contract {contract.hash}.",
        "",
        *_equation(contract.reference.source),
        *_gradients(setup),
        *_shapes(ledger, setup, choices),
        *(
            f"{span.name} may be anything from {span.low} to {span.high}."
            for span in contract.ranges
        ),
    ]
    return "".join(
        f"# {part}".rstrip() + "\n" for line in lines for part in line.splitlines() or [""]
    )


def _equation(reference: str) -> list[str]:
    """The reference's own code, which is the one statement of it that cannot be wrong."""
    body = parse(reference).body
    models = [node for node in body if isinstance(node, ast.ClassDef) and node.name == "Model"]
    steps = _steps(models[-1].body, "forward") if models else []
    match steps:
        case [ast.Return(value=ast.Call(func=ast.Name(id=name)))]:
            steps = _steps(body, name) or steps
    lines = "\n".join(map(ast.unparse, steps)).splitlines()
    if len(lines) > _LONGEST_EQUATION:
        lines[_LONGEST_EQUATION - 2 : -1] = ["..."]
    return ["Computes", *(f"    {line}" for line in lines), ""] if lines else []


def _gradients(setup: Setup) -> list[str]:
    signature = setup.description.signatures[setup.contract.cells[0].label]
    names = signature.gradients
    text = f"and the gradients of {', '.join(names)}. Times are of both passes."
    text += "" if signature.training else f" {ONLY_IN_EVAL}"
    return [*textwrap.wrap(text, 96), ""] if names else []


def _steps(scope: list[ast.stmt], function: str) -> list[ast.stmt]:
    for node in reversed(scope):
        if isinstance(node, ast.FunctionDef) and node.name == function:
            return node.body[1:] if ast.get_docstring(node) else node.body
    return []


def _shapes(ledger: Ledger, setup: Setup, choices: Sequence[Choice]) -> list[str]:
    if setup.machine.device:
        lines = [f"Checked and timed on {setup.machine.device}; medians from the search:"]
    elif not all(ledger.candidate(c.candidate).correct for c in choices if c.candidate):
        lines = ["NOT VERIFIED: compiled without a GPU, and never run. It is meant for:"]
    else:
        small = "; ".join(dict.fromkeys(cell.label for cell in setup.description.small_cells))
        where = f" on shrunken shapes ({small})" if small else ""
        lines = textwrap.wrap(
            f"Not timed: written without a GPU, and checked only{where or ' on a CPU'}. It is for:",
            96,
        )
    for choice in choices:
        inputs = tensors(setup.description.signatures[choice.cell].inputs)
        label = "" if choice.cell == "default" else f"{choice.cell}: "
        lines += textwrap.wrap(
            label + inputs, 96, initial_indent=" " * 4, subsequent_indent=" " * 8
        )
        if figures := _figures(ledger, choice):
            lines.append(f"        {figures}")
    return lines


def _time(timing: Timing) -> str:
    device = duration(timing.device_us.value)
    return (
        f"{device} (host {duration(timing.host_us.value)})"
        if timing.host_bound and timing.host_us
        else device
    )


def _figures(ledger: Ledger, choice: Choice) -> str:
    best = ledger.survey.best_incumbent(choice.cell) if ledger.survey else None
    rival = f"{INCUMBENTS[best[0]]} {_time(best[1])}" if best else ""
    if choice.candidate is None:
        return f"falls back to {rival or INCUMBENTS[choice.incumbent or 'eager']}"
    timing = ledger.candidate(choice.candidate).timings.get(choice.cell)
    if timing is None:
        return ""
    bound = ledger.survey.bounds.get(choice.cell) if ledger.survey else None
    floor = f"estimated floor {duration(bound.floor_us)}" if bound and bound.floor_us else ""
    return "; ".join(filter(None, [_time(timing), rival, floor]))
