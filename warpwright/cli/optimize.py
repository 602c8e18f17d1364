"""`warpwright optimize`: from a request or a task file to a checked kernel."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from warpwright.cli import options
from warpwright.cli.run_flags import RunFlags, with_run_flags
from warpwright.contract.errors import InputError


@with_run_flags()
def command(
    *,
    words: Annotated[
        str, Argument(metavar="[REQUEST]", show_default=False, help="What should be faster.")
    ] = "",
    task: Annotated[
        Path | None,
        Option(metavar="FILE", help="A Python file with Model, get_inputs and get_init_inputs."),
    ] = None,
    start_from: Annotated[
        Path | None, Option(metavar="KERNEL", help="Your own kernel, to tune and to beat.")
    ] = None,
    launch: Annotated[
        Path | None,
        Option(metavar="FILE", help="How a bare .cu kernel is launched. Default: KERNEL.toml."),
    ] = None,
    shapes: options.Shapes = None,
    out: options.Out = None,
    flags: RunFlags,
    gpus: options.Gpus = None,
    json: options.Json = False,
) -> None:
    """Write, check and time a kernel.

    Writes kernel.py, result.json and report.html to --out (default: out/RUN).
    """
    from warpwright.agents.models.roster import default_model
    from warpwright.cli import session
    from warpwright.cli.request import start_fields, task_request
    from warpwright.contract.request import RunRequest
    from warpwright.contract.shapes import parse_shapes
    from warpwright.service import runs
    from warpwright.service.gpus import choose_gpus
    from warpwright.service.local import LocalGpus
    from warpwright.store.store import Store

    if task is None and words.endswith(".py") and len(words.split()) == 1:
        raise InputError(f"{words} is a file name, not a request.", f"Write --task {words}.")
    base = task_request(task) if task else RunRequest()
    if shapes:
        cells, ranges = parse_shapes(shapes)
        base = base.model_copy(update={"cells": cells, "ranges": ranges})
    given = {
        "request": words.encode(errors="replace").decode(),
        "model": flags.model or default_model(),
        "base_url": flags.base_url,
        **start_fields(start_from, launch),
    }
    request = flags.read().applied_to(base.model_copy(update=given))
    chosen = choose_gpus(gpus)
    session.require_writable(out or session.DEFAULT_OUT)
    store = Store.open()
    run = runs.create(store, request)
    session.remember_out(store, run.id, out)
    with LocalGpus(store, chosen) as executor:
        session.follow(store, run.id, executor)
    session.finish(store, run.id, None, json)
