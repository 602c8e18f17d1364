"""`kernel.py`: the winners of a run as one file that runs without Warpwright."""

from collections.abc import Sequence

from warpwright.contract.errors import WarpwrightError
from warpwright.contract.ledger import Choice, Ledger
from warpwright.delivery.dispatch import Runner, dispatching_file
from warpwright.delivery.forward_only import safe_with_gradients
from warpwright.delivery.header import header
from warpwright.tools.bundling import with_launcher


def assemble(ledger: Ledger, choices: Sequence[Choice]) -> str:
    """One winner is delivered as it is. Several, or an incumbent, are chosen among by shape."""
    if ledger.setup is None:
        raise WarpwrightError(f"Run {ledger.run.id} has no contract yet, so nothing to deliver.")
    runners: dict[str, Runner] = {
        choice.cell: (choice.incumbent or "eager") if choice.candidate is None else choice.candidate
        for choice in choices
    }
    numbers = sorted({runner for runner in runners.values() if isinstance(runner, int)})
    signatures = ledger.setup.description.signatures
    first = signatures[ledger.setup.contract.cells[0].label]
    sources = {number: safe_with_gradients(ledger.candidate(number), first) for number in numbers}
    if numbers and len(set(runners.values())) == 1:
        body = sources[numbers[0]]
    else:
        body = dispatching_file(ledger.setup.contract, sources, runners, signatures)
    return f"{header(ledger, ledger.setup, choices)}\n{with_launcher(body)}"
