"""Figures and names as every delivered file writes them."""

import ast
from collections.abc import Iterable

from rich.filesize import decimal

from warpwright.contract.ledger import Ledger
from warpwright.contract.readings import IncumbentName, TensorSpec
from warpwright.tools.pinning import parse

ONLY_IN_EVAL = (
    "Only eval() mode is covered: after train() a generated file calls the reference. To cover "
    "dropout, pass its mask to forward as an input."
)
INCUMBENTS: dict[IncumbentName, str] = {
    "eager": "eager PyTorch",
    "compile": "torch.compile",
    "max-autotune": "torch.compile (max-autotune)",
}


def title(ledger: Ledger) -> str:
    """The run's name; but where that is only the start of its request, what the task computes."""
    run, request = ledger.run, ledger.request.request
    if ledger.setup and " " in run.name and request.split()[:2] == run.name.split()[:2]:
        summary = ast.get_docstring(parse(ledger.setup.contract.reference.source)) or ""
        return summary.partition("\n")[0].rstrip(".") or run.name
    return run.name or run.id


def duration(microseconds: float) -> str:
    for unit, size in (("s", 1e6), ("ms", 1e3)):
        if microseconds >= 0.9995 * size:
            return f"{microseconds / size:,.{2 if microseconds < 100 * size else 0}f} {unit}"
    return f"{microseconds:.{1 if microseconds < 100 else 0}f} us"


def size(count: float) -> str:
    return decimal(round(count))


def tensors(specs: Iterable[TensorSpec]) -> str:
    return ", ".join(
        f"{spec.name} {spec.dtype}[{','.join(map(str, spec.shape))}]" for spec in specs
    )
