"""`acceleration.json`: what became of each module, and all that is needed to apply it again."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from warpwright.contract.errors import InputError
from warpwright.contract.readings import Estimate, Precision
from warpwright.contract.record import Record, digest
from warpwright.contract.text import read_text
from warpwright.delivery.files import write_keeping
from warpwright.evaluator.whole_model.records import KERNEL_FILE, Kind, Proof, Swap, Times

FILE_NAME = "acceleration.json"


class SavedKernel(Record):
    file: str
    """The digest of `NAME/kernel.py`."""
    code: str
    language: str
    is_torch_compile: bool
    """No kernel of ours beat `torch.compile` on this module, so the file calls that."""


class ModuleResult(Kind):
    status: Literal["kept", "undone", "no kernel", "passed over"]
    reason: str
    run: str | None = None
    kernel: SavedKernel | None = None
    gain: Estimate | None = None
    """The whole model's, over the swaps that were kept before this one."""


class Acceleration(Record):
    """Whatever was not measured is `None`, never zero."""

    format: Literal[1] = 1
    name: str
    backward: bool
    """Whether the checks and the times are of a forward and a backward pass."""
    summary: str
    checked: bool
    """Whether the whole model's outputs, with the kept swaps, were held to the ruler."""
    speedup: float | None
    """Over eager PyTorch."""
    speedup_over_compile: float | None
    times: Times | None
    ranked_by: Literal["measurement", "estimate"]
    time_us: float
    """Of the whole model as it was ranked: what the modules' times are shares of."""
    modules: tuple[ModuleResult, ...]
    precision: tuple[Precision, ...]
    not_checked: tuple[str, ...]

    def save(self, folder: Path) -> None:
        def is_ours(_name: str, held: bytes) -> bool:
            with suppress(ValidationError):
                return bool(self.model_validate_json(held))
            return False

        write_keeping(folder, {FILE_NAME: self.model_dump_json(indent=2) + "\n"}, is_ours)

    def swaps(self, folder: Path) -> list[Swap]:
        """The kept ones, with their files as they were when the model was proven."""
        kept = (module for module in self.modules if module.status == "kept")
        return [_swap(module, module.kernel, folder) for module in kept if module.kernel]


def read_acceleration(folder: Path) -> Acceleration:
    path = folder / FILE_NAME
    try:
        return Acceleration.model_validate_json(read_text(path, "saved result"))
    except ValidationError as error:
        cause = f"{path} is not a result that this version can read."
        raise InputError(cause, "Name a folder that `accelerate` wrote.") from error


def speedups(times: Times | None) -> tuple[float | None, float | None]:
    """Over eager, and over `torch.compile`."""
    if not (times and times.accelerated):
        return None, None
    ours = times.accelerated.value
    return times.eager.value / ours, times.compiled.value / ours if times.compiled else None


def summarise(modules: Sequence[ModuleResult], proof: Proof, backward: bool) -> str:
    kept = [module for module in modules if module.status == "kept"]
    if not kept:
        why = "No swap was kept" if modules else "No module runs far enough above its floor"
        timing = "" if proof.times else " Not timed: no GPU is in use."
        return f"{why}, so the model is unchanged.{timing}"
    count = len({path for module in kept for path in module.paths})
    swapped = f"With {count} module{'s' * (count > 1)} swapped"
    if compiled := [m.name for m in kept if m.kernel and m.kernel.is_torch_compile]:
        swapped += f" ({', '.join(compiled)} for torch.compile's code, which ours did not beat)"
    outputs = "outputs and gradients" if backward else "outputs"
    outputs += " are within the ruler" if proof.precision else " are NOT checked"
    over_eager, over_compile = speedups(proof.times)
    if over_eager is None:
        return f"{swapped}, the model's {outputs}. Not timed: no GPU is in use."
    runs = "a training step runs" if backward else "it runs"
    summary = f"{swapped}, the model's {outputs}, and {runs} {over_eager:.2f}x eager"
    if over_compile is None:
        return f"{summary}. torch.compile fails on it."
    advice = " On the whole model, torch.compile is faster." if over_compile < 1 else ""
    return f"{summary} and {over_compile:.2f}x torch.compile.{advice}"


def _swap(module: ModuleResult, kernel: SavedKernel, folder: Path) -> Swap:
    path = folder / module.name / KERNEL_FILE
    source = read_text(path, "kernel file")
    if digest(source) != kernel.file:
        raise InputError(
            f"{path} has changed since the model was checked with it.",
            "Restore it, or accelerate the model again.",
        )
    return Swap(
        name=module.name,
        module=module.module,
        inputs=module.inputs,
        code=kernel.code,
        source=source,
        language=kernel.language,
    )
