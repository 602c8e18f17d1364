"""An accelerated model in the terminal."""

import heapq
import threading
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path

from warpwright.cli.batch_view import printable, show_progress
from warpwright.cli.output import console, table
from warpwright.contract.readings import Precision
from warpwright.delivery.wording import duration
from warpwright.evaluator.whole_model.records import Times
from warpwright.service.accelerate.result import Acceleration, ModuleResult
from warpwright.service.accelerate.search import Watcher
from warpwright.service.batches.summary import BatchSummary

_READINGS_SHOWN = 3


def _follow(summaries: Generator[BatchSummary, None, None]) -> BatchSummary:
    """The progress bar handles signals, which only the main thread may."""
    if threading.current_thread() is threading.main_thread():
        return show_progress(summaries)
    return deque(summaries, maxlen=1).pop()


WATCHER = Watcher(say=lambda text: console(stderr=True).print(text), follow=_follow)


def show(result: Acceleration, folder: Path, stderr: bool) -> None:
    output = console(stderr=stderr)
    if result.modules:
        headers = ("module", ">calls", ">time", ">could save", "swap", "why")
        output.print(table(headers, (_cells(each, result.time_us) for each in result.modules)))
        output.print()
    if result.times:
        output.print(table((result.times.device, ">a call"), _time_rows(result.times)))
        output.print()
    for found in _closest_calls(result.precision):
        output.print(
            f"{printable(found.output)}: error {found.error:.2g}; eager's own is "
            f"{found.reference_error:.2g}, and {found.allowed:.2g} is allowed."
        )
    for note in result.not_checked:
        output.print(f"Not checked. {printable(note)}")
    output.print(result.summary, style="bold")
    if any(module.status == "kept" for module in result.modules):
        if not result.backward:
            output.print("With gradients on, the original code runs. For training, add `backward`.")
        output.print(f"To use it: warpwright.accelerate(model, inputs, saved={str(folder)!r})")


def _closest_calls(readings: Sequence[Precision]) -> list[Precision]:
    """Every parameter has a gradient, so show those that come nearest to their limits."""
    return heapq.nlargest(
        _READINGS_SHOWN, readings, lambda r: r.error / r.allowed if r.allowed else 0
    )


def _cells(module: ModuleResult, total_us: float) -> tuple[str, ...]:
    return (
        module.name,
        str(module.calls),
        duration(module.time_us) + ("" if module.measured else " (estimate)"),
        f"{module.saving_us / total_us:.0%}",
        module.status,
        printable(module.reason),
    )


def _time_rows(times: Times) -> Iterator[tuple[str, str]]:
    yield "eager PyTorch", duration(times.eager.value)
    compiled = duration(times.compiled.value) if times.compiled else times.compile_failure
    yield "torch.compile", printable(compiled)
    if times.accelerated:
        yield "accelerated", duration(times.accelerated.value)
