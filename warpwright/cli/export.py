"""`warpwright export`: a run's kernel as a package, or as a benchmark's solution."""

from typing import Annotated, Literal

from typer import Option

from warpwright.cli import options
from warpwright.cli.output import console, emit


def command(
    run: options.RunId,
    out: options.Out = None,
    form: Annotated[
        Literal["package", "solution"] | None,
        Option(
            "--as", help="Default: a solution if the task came from a benchmark, else a package."
        ),
    ] = None,
    name: Annotated[str | None, Option(help="The package's name. Default: from the run's.")] = None,
    force: Annotated[bool, Option("--force", help="Replace files that differ.")] = False,
    json: options.Json = False,
) -> None:
    """Export a run as an installable PyTorch operator, or as a benchmark's solution."""
    from warpwright.delivery.export import export
    from warpwright.store.store import Store

    store = Store.open()
    ledger = store.ledgers.get(store.runs.find(run).id)
    exported = export(ledger, store.blobs.get, out, form, name, overwrite=force)
    if ledger.outcome and all(choice.candidate is None for choice in ledger.outcome.choices):
        console(stderr=True).print(f"It holds no kernel. {ledger.outcome.summary}", style="yellow")
    if json:
        emit(exported)
    elif exported.form == "solution":
        console().print(f"Wrote {exported.folder / exported.files[0]}")
    else:
        console().print(
            f"Wrote the package {exported.name}. To use it:\n\n"
            f"    pip install {exported.folder.resolve()}\n"
            f"    from {exported.name} import Module"
        )
