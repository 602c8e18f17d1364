"""`warpwright show`: one run, or one of its candidates."""

from typing import Annotated

from typer import Option

from warpwright.cli import options
from warpwright.cli.output import console, emit
from warpwright.contract.errors import NotFoundError


def command(
    run: options.RunId,
    candidate: Annotated[
        int | None, Option(metavar="N", help="Print this candidate's source instead.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Show a run: its contract, every candidate and the result."""
    from warpwright.cli import views
    from warpwright.delivery.result import summarise
    from warpwright.store.store import Store

    store = Store.open()
    ledger = store.ledgers.get(store.runs.find(run).id)
    if candidate is None:
        if json:
            emit(summarise(ledger))
        else:
            console().print(views.whole_run(ledger))
    elif candidate not in (numbers := sorted(each.number for each in ledger.candidates)):
        listed = ", ".join(map(str, numbers)) or "none"
        raise NotFoundError(f"The run has no candidate {candidate}.", f"It has {listed}.")
    elif json:
        emit(ledger.candidate(candidate))
    else:
        print(ledger.candidate(candidate).source, end="")
