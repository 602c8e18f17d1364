"""`warpwright accelerate`: from a whole model to a faster one."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from warpwright.cli import options
from warpwright.cli.output import emit
from warpwright.cli.run_flags import RunFlags, with_run_flags
from warpwright.contract.errors import InputError

DEFAULT_TOP = 6


@with_run_flags("objective")
def command(
    *,
    file: Annotated[
        Path, Argument(metavar="FILE", help="A task file whose Model is the whole model.")
    ],
    shape: Annotated[
        str | None, Option(metavar="NAME=N,...", help="Overrides of the file's constants.")
    ] = None,
    top: Annotated[
        int, Option(metavar="N", min=1, help="Optimise at most this many kinds of module.")
    ] = DEFAULT_TOP,
    only: Annotated[
        list[str] | None,
        Option(metavar="CLASS", help="Optimise only modules of this class. Repeat for more."),
    ] = None,
    out: options.Out = None,
    jobs: Annotated[
        int | None, Option(metavar="N", min=1, help="Modules at once. Default: all of them.")
    ] = None,
    gpus: options.Gpus = None,
    flags: RunFlags,
    json: options.Json = False,
) -> None:
    """Optimise a model's costliest modules, and keep the swaps that pay end to end.

    Writes acceleration.json and a folder a module to --out (default: out/FILE_STEM). Limits hold
    for each module. With --backward, a training step is what gets faster.
    """
    from warpwright.agents.models.roster import default_model
    from warpwright.cli import accelerate_view as view
    from warpwright.cli import session
    from warpwright.cli.batch_view import interruptible
    from warpwright.contract.contract import Contract, Reference, Tolerance
    from warpwright.contract.request import RunRequest
    from warpwright.contract.shapes import parse_shapes
    from warpwright.contract.text import read_text
    from warpwright.evaluator.local import LocalExecutor
    from warpwright.evaluator.protocol import MachineJob
    from warpwright.evaluator.whole_model.records import Wanted
    from warpwright.service.accelerate.search import Search, accelerate
    from warpwright.service.accelerate.workpiece import ConfinedModel
    from warpwright.service.gpus import choose_gpus
    from warpwright.store.store import Store

    reference = Reference(source=read_text(file, "model file"))
    cells, ranges = parse_shapes([shape or "default"])
    if ranges:
        raise InputError("A whole model is accelerated at one shape.", "Give no range in --shape.")
    model = flags.model or default_model()
    request = flags.read().applied_to(
        RunRequest(name=file.stem[:200], model=model, base_url=flags.base_url)
    )
    wanted = Wanted(top=top, only=tuple(only or ()))
    search = Search(
        request, wanted, out or session.DEFAULT_OUT / file.stem, choose_gpus(gpus), jobs
    )
    session.require_writable(search.folder)
    store = Store.open()
    with interruptible(), LocalExecutor(gpu=search.gpus[0]) as executor:
        contract = Contract(
            reference=reference,
            cells=cells,
            tolerance=request.tolerance or Tolerance(),
            backward=flags.backward,
        )
        if chosen := flags.target or executor.run(MachineJob()).target:
            contract = contract.model_copy(update={"target": chosen})
        result = accelerate(store, ConfinedModel(contract, executor), search, view.WATCHER)
    view.show(result, search.folder, stderr=json)
    if json:
        emit(result)
