"""`warpwright batch`: many runs from one file or folder, here or on a service."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from warpwright.cli import options
from warpwright.cli.output import emit
from warpwright.cli.run_flags import RunFlags, with_run_flags
from warpwright.contract.errors import InputError


@with_run_flags()
def command(
    *,
    source: Annotated[
        Path,
        Argument(
            metavar="FILE_OR_FOLDER", help="Task files, or a JSON, JSON Lines, YAML or CSV file."
        ),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="Gets a folder a row, and the summary.")],
    jobs: options.Jobs = None,
    gpus: options.Gpus = None,
    server: Annotated[
        str | None, Option(metavar="URL", help="Run it on a service instead of here.")
    ] = None,
    compare: Annotated[
        Path | None, Option(metavar="DIR", help="Show regressions against this earlier batch.")
    ] = None,
    flags: RunFlags,
    total_tokens: Annotated[
        int | None, Option(metavar="N", help="For the whole batch, shared equally.")
    ] = None,
    total_cost: Annotated[
        float | None, Option(metavar="USD", help="For the whole batch, shared equally.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Optimise every row of a file, or every task of a folder.

    Options apply to each row that does not set its own. Give the same command again to go on
    after an interruption, or after answering an external model's prompts.
    """
    from warpwright.cli.batch_view import exit_code, show_progress, show_summary
    from warpwright.cli.request import naming_flags
    from warpwright.contract.record import digest
    from warpwright.service.batch_files.files import DiskFiles
    from warpwright.service.batch_files.rows import RESERVED_NAMES
    from warpwright.service.batches import comparison
    from warpwright.service.batches.creation import Totals
    from warpwright.service.batches.folder import BatchFolder, read_summary
    from warpwright.service.batches.order import Order
    from warpwright.service.gpus import choose_gpus

    if server and (jobs or gpus or flags.base_url):
        raise InputError("With --server, the service decides --jobs, --gpus and --base-url.")
    if source.resolve() in ((out / name).resolve() for name in RESERVED_NAMES):
        raise InputError(f"The batch would write its summary over {source}.", "Change --out.")
    with naming_flags():
        totals = Totals(total_tokens=total_tokens, total_cost=total_cost)
    earlier = read_summary(compare) if compare else None
    files = DiskFiles(source, digest) if server else DiskFiles(source)
    order = Order(source.absolute().name, files, flags.read(), totals, BatchFolder(out))
    if server:
        from warpwright.api.client import run_on_server

        summary = show_progress(run_on_server(order, server))
    else:
        from warpwright.service.batches.local import run_here

        summary = show_progress(run_here(order, flags.base_url, choose_gpus(gpus), jobs))
    changes = comparison.compare(earlier, summary) if earlier else ()
    if json:
        emit(dict(summary) | ({"comparison": changes} if earlier else {}))
    else:
        show_summary(summary, changes, out)
    raise Exit(exit_code(summary, changes))
