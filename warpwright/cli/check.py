"""`warpwright check`: judge one kernel file against a task."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from warpwright.cli import options
from warpwright.cli.output import console, emit, table
from warpwright.contract.errors import InputError

if TYPE_CHECKING:
    from warpwright.contract.readings import Evaluation

_MAX_TIMEOUT = 86400


def command(
    task: Annotated[
        Path, Argument(help="A Python file with Model, get_inputs and get_init_inputs.")
    ],
    candidate: Annotated[Path, Argument(help="A Python file with ModelNew.")],
    shapes: options.Shapes = None,
    timeout: Annotated[
        float, Option(metavar="S", help="Seconds that the candidate may take in all.")
    ] = 120.0,
    tolerance: options.Tolerance = None,
    libraries: options.Libraries = None,
    language: options.Language = None,
    target: options.Target = None,
    objective: options.Objective = None,
    backward: options.Backward = False,
    gpus: options.Gpus = None,
    allow: Annotated[
        list[str] | None,
        Option(metavar="OP", help="An ATen operation, such as sort, that the file may call too."),
    ] = None,
    final: Annotated[
        bool, Option("--final", help="Add hidden sizes inside ranges, and compute-sanitizer.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Say whether a kernel file is correct and, on a GPU, how it compares with eager PyTorch.

    Exits with 0 if it is correct, and with 1 if it is refused or cannot be run here.
    """
    from warpwright.cli.request import task_request
    from warpwright.contract.contract import Constraints, parse_tolerance
    from warpwright.contract.shapes import parse_shapes
    from warpwright.contract.text import read_text
    from warpwright.evaluator.local import LocalExecutor
    from warpwright.evaluator.protocol import MachineJob, Rival
    from warpwright.service.checking import check_job, with_kernel
    from warpwright.service.gpus import choose_gpus

    if not 0 < timeout <= _MAX_TIMEOUT:
        raise InputError(f"--timeout cannot be {timeout:g}.", "Give a positive number of seconds.")
    request, source = task_request(task), read_text(candidate, "candidate file")
    if request.reference is None:
        raise InputError(f"{task} holds no reference.", "Name a Python file that defines Model.")
    given = {
        "tolerance": parse_tolerance(tolerance),
        "constraints": libraries and Constraints(libraries=libraries),
        "objective": objective,
        "backward": backward,
        "target": target,
        "language": language,
    }
    request = request.model_copy(update={name: value for name, value in given.items() if value})
    request = with_kernel(request, source)
    if shapes:
        cells, ranges = parse_shapes(shapes)
        request = request.model_copy(update={"cells": cells, "ranges": ranges})
    with LocalExecutor(choose_gpus(gpus)[0]) as executor:
        job = check_job(request, executor.run(MachineJob()))
        labels = (cell.label for cell in job.contract.cells)
        chosen = {
            "depth": "final" if final else "full",
            "rivals": dict.fromkeys(labels, Rival(incumbent="eager")),
            "allowed_ops": tuple(allow or ()),
            "timeout": timeout,
        }
        evaluation = executor.run(job.model_copy(update=chosen))
    if json:
        emit(
            dict(evaluation.verdict)
            | {name: value for name, value in evaluation if name != "verdict"}
        )
    else:
        _show(evaluation)
    raise Exit(0 if evaluation.verdict.correct else 1)


def _show(evaluation: "Evaluation") -> None:
    out, verdict = console(), evaluation.verdict
    if not verdict.correct and verdict.fault != "unverified":
        out.print(f"Refused ({verdict.fault}). {verdict.reason}", style="bold red")
        return
    out.print(verdict.reason, style="bold green" if verdict.correct else "bold yellow")
    if evaluation.timings:
        headers = ("shape", ">device", ">host", ">eager", ">speed-up (95%)")
        out.print(table(headers, (_timing_row(evaluation, cell) for cell in evaluation.timings)))
    errors = (
        (p.output, f"{p.error:.2g}", f"{p.reference_error:.2g}", f"{p.allowed:.2g}")
        for p in verdict.precision
    )
    if verdict.precision:
        out.print(table(("result", ">error", ">reference's", ">allowed"), errors))
    kernels = [
        f"{kernel.name}: {kernel.registers} registers, {kernel.spill_bytes} bytes spilled, "
        f"{kernel.shared_bytes} bytes of shared memory"
        for kernel in evaluation.resources
        if kernel.registers is not None
    ]
    flags = [f"{cell}: {flag}" for cell, t in evaluation.timings.items() for flag in t.flags]
    for title, lines in (
        ("Kernels", dict.fromkeys(kernels or verdict.kernels)),
        ("Library calls", verdict.library_calls),
        ("Flagged", flags),
        ("Checked", verdict.checks),
        ("Not checked", verdict.not_checked),
    ):
        if lines:
            out.print(title, style="bold")
            out.print("\n".join(f"  {line}" for line in lines))


def _timing_row(evaluation: "Evaluation", cell: str) -> tuple[str, ...]:
    from warpwright.delivery.wording import duration

    ours, eager = evaluation.timings[cell], evaluation.rival_timings.get(cell)
    gain = evaluation.speedup(cell)
    return (
        cell,
        duration(ours.device_us.value),
        duration(ours.host_us.value) if ours.host_us else "-",
        duration(max(eager.device_us.value, eager.host_us.value if eager.host_us else 0))
        if eager
        else "-",
        f"{gain.value:.2f}x ({gain.low:.2f} to {gain.high:.2f})" if gain else "-",
    )
