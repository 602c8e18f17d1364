"""`warpwright seeds`: the winners and lessons that runs have left for later ones."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument

from warpwright.cli import options
from warpwright.cli.output import console, emit, table
from warpwright.contract.errors import InputError, NotFoundError

if TYPE_CHECKING:
    from warpwright.seeds_db.library import Library

app = typer.Typer()


@app.callback(invoke_without_command=True)
def seeds(context: typer.Context, json: options.Json = False) -> None:
    """List, search, import and export stored winners."""
    if context.invoked_subcommand is None:
        search([], json)
    elif json:
        context.default_map = {context.invoked_subcommand: {"json": True}}


@app.command("list")
def list_all(json: options.Json = False) -> None:
    """List every seed, newest first."""
    search([], json)


@app.command()
def search(
    words: Annotated[list[str], Argument(help="Names, operators, dtypes or devices.")],
    json: options.Json = False,
) -> None:
    """List the seeds that match every word."""
    from warpwright.seeds_db import exchange

    found = exchange.search(_library(), " ".join(words))
    if json:
        emit({"seeds": found})
    elif not found:
        console().print("No seed matches." if words else "No seeds yet. Finished runs add them.")
    else:
        rows = (
            (
                seed.id,
                seed.name,
                seed.title,
                seed.device or seed.target,
                f"{seed.speedup:.2f}x" if seed.speedup else "not timed",
                seed.confidence,
            )
            for seed in found
        )
        console().print(table(("seed", "task", "idea", "device", ">speed-up", "confidence"), rows))


@app.command()
def show(seed_id: Annotated[str, Argument(metavar="SEED")], json: options.Json = False) -> None:
    """Print a seed's kernel."""
    from warpwright.seeds_db.records import Seed

    seed = _library().get(Seed, seed_id)
    if seed is None:
        raise NotFoundError(f"There is no seed {seed_id!r}.", "`warpwright seeds` lists them.")
    if json:
        emit(seed)
    else:
        typer.echo(seed.source, nl=False)


@app.command()
def export(file: Path, json: options.Json = False) -> None:
    """Write all seeds, rewards and lessons to a JSON file."""
    from warpwright.seeds_db import exchange

    bundle = exchange.export(_library())
    try:
        file.write_text(bundle.model_dump_json(indent=1), encoding="utf-8")
    except OSError as error:
        raise InputError(f"{file} cannot be written: {error.strerror}.") from error
    count = len(bundle.seeds) + len(bundle.rewards) + len(bundle.lessons)
    if json:
        emit({"exported": count})
    else:
        console().print(f"Wrote {count} records to {file}.")


@app.command("import")
def import_file(file: Path, json: options.Json = False) -> None:
    """Add what another home exported. A kernel from it is judged again before it is used."""
    from warpwright.contract.text import read_text
    from warpwright.seeds_db import exchange

    count = exchange.take_in(_library(), read_text(file, "seed file"))
    if json:
        emit({"imported": count})
    else:
        console().print(f"Added {count} new records.")


def _library() -> "Library":
    from warpwright.seeds_db.library import Library
    from warpwright.store.store import Store

    return Library(Store.open().database)
