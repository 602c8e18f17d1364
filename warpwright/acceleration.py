"""The Python API for a whole model: get one back whose costliest modules run on kernels."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from torch import nn

from warpwright.arguments import A_FOLDER, checked, example_call, run_request
from warpwright.cli import accelerate_view as view
from warpwright.cli import session
from warpwright.cli.accelerate import DEFAULT_TOP
from warpwright.contract.contract import Contract, Tolerance
from warpwright.contract.errors import InputError
from warpwright.contract.request import RunRequest
from warpwright.evaluator.capture.calls import Call
from warpwright.evaluator.whole_model.proof import prove
from warpwright.evaluator.whole_model.ranking import rank
from warpwright.evaluator.whole_model.records import Proof, Ranking, Swap, Wanted
from warpwright.evaluator.whole_model.subject import Subject
from warpwright.evaluator.whole_model.swapping import fit, swapped
from warpwright.service.accelerate import search
from warpwright.service.accelerate.result import Acceleration, read_acceleration
from warpwright.service.submission import explain
from warpwright.store.store import Store


@dataclass(frozen=True)
class Accelerated:
    module: nn.Module = field(repr=False)
    """Takes the model's place. It shares the model's parameters and state dict."""
    summary: str
    speedup: float | None
    """Over eager PyTorch; `None` where nothing was timed or no swap was kept."""
    folder: Path
    """Holds acceleration.json and the kernels. Pass it as `saved` to apply them again."""


def accelerate(
    model: nn.Module,
    /,
    example_inputs: torch.Tensor | Sequence[Any] | Mapping[str, Any],
    *,
    top: int = DEFAULT_TOP,
    only: str | Sequence[str] = (),
    out: str | PathLike[str] | None = None,
    saved: str | PathLike[str] | None = None,
    **options: Any,
) -> Accelerated:
    """Optimise a model's costliest modules, and keep the swaps that pay end to end.

    Only calls at the example's shapes get faster and, without `backward=True`, only those without
    gradients. `model` is left as it is.

    Args:
        example_inputs: One real call: its positional arguments, or its keyword ones as a dict.
        top: Optimise at most this many kinds of module.
        only: Optimise only modules of these classes, by name, whatever they could save.
        out: Where to save the result. Default: under `WARPWRIGHT_HOME`.
        saved: The folder of an earlier result, to apply with no search, check or timing.
        options: For each module's run, the options of `optimize` by name, such as `max_seconds`,
            `backward` and `model` (the language model).

    Raises:
        WarpwrightError: With the cause and the mend, if the work cannot finish.
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"{model!r:.80} cannot be accelerated.", "Pass a module's instance.")
    example = example_call(model, example_inputs)
    out = checked("out", out, Path | None, A_FOLDER)
    if saved is not None:
        if out is not None or only or options:
            cause = "With `saved` there is no search, so `out` and the options would do nothing."
            raise InputError(cause, "Leave them out.")
        return _apply(model, example, checked("saved", saved, Path, A_FOLDER))
    request = run_request(type(model).__name__, "", options)
    subject = Subject(model, example, request.backward)
    store = Store.open()
    folder = store.database.home / "results" / secrets.token_hex(6) if out is None else Path(out)
    session.require_writable(folder)
    wanted = _wanted(top, only)
    live = _LiveModel(subject, request, folder)
    try:
        asked = search.Search(request, wanted, folder, gpus=[subject.device.index], jobs=None)
        result = search.accelerate(store, live, asked, view.WATCHER)
    except session.Interrupted as stopped:
        raise KeyboardInterrupt(f"{stopped.cause} Go on by passing out={str(folder)!r}.") from None
    view.show(result, folder, stderr=True)
    return _accelerated(live.accelerated, result, folder)


class _LiveModel:
    """The caller's own model, which runs in the caller's process."""

    def __init__(self, subject: Subject, request: RunRequest, folder: Path) -> None:
        self.accelerated = subject.model
        self._subject, self._folder = subject, folder
        self._tolerance = request.tolerance or Tolerance()
        self._target = request.target or Contract.model_fields["target"].default

    def rank(self, wanted: Wanted) -> Ranking:
        return rank(self._subject, self._target, self._tolerance.tf32, wanted)

    def prove(self, swaps: tuple[Swap, ...]) -> Proof:
        import triton

        interpreted = bool(triton.knobs.runtime.interpret)
        proof, self.accelerated = prove(
            self._subject, swaps, self._folder, self._tolerance, interpreted
        )
        return proof


def _wanted(top: int, only: str | Sequence[str]) -> Wanted:
    try:
        return Wanted.model_validate(
            {"top": top, "only": [only] if isinstance(only, str) else only}
        )
    except ValidationError as error:
        mend = "Give `top` as a number, and `only` as names of classes."
        raise InputError(explain(error.errors()), mend) from None


def _apply(model: nn.Module, example: Call, folder: Path) -> Accelerated:
    result = read_acceleration(folder)
    subject, swaps = Subject(model, example, result.backward), result.swaps(folder)
    fittings = fit(subject, swaps, folder)
    for swap in swaps:
        if all(fitting.name != swap.name for fitting in fittings):
            raise InputError(
                f"{folder} holds a kernel for {swap.module} on {swap.inputs}, and on this example "
                "the model makes no such call, or its code has changed.",
                "Pass the model and an example like those that were accelerated, or search again.",
            )
    return _accelerated(swapped(subject.model, fittings), result, folder)


def _accelerated(module: nn.Module, result: Acceleration, folder: Path) -> Accelerated:
    return Accelerated(module, result.summary, result.speedup, folder)
