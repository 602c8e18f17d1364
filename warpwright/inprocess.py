"""The Python API: optimise a live module or function, and get one back that drops in."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import nn

from warpwright.agents.vocabulary import read_options
from warpwright.agents.vocabulary.words import listed
from warpwright.arguments import A_FOLDER, checked, example_call, run_request
from warpwright.cli import session, views
from warpwright.cli.output import console
from warpwright.contract.contract import Constraints, Contract, Reference
from warpwright.contract.errors import InputError
from warpwright.contract.ledger import Ledger
from warpwright.contract.request import RunRequest
from warpwright.delivery.files import write_files
from warpwright.evaluator.capture.calls import Call
from warpwright.evaluator.capture.dropin import drop_in
from warpwright.evaluator.capture.export import ATTACHMENT, Captured, capture
from warpwright.evaluator.capture.sizes import Ranges
from warpwright.service import runs
from warpwright.service.local import LocalGpus
from warpwright.store.store import Store


@dataclass(frozen=True)
class Optimized:
    module: nn.Module = field(repr=False)
    """Takes the original's place. It shares the original's parameters and state dict."""
    summary: str
    speedup: float | None
    """Over the best of eager and `torch.compile`; `None` where nothing was timed."""
    run: str
    folder: Path
    """Holds kernel.py, result.json and report.html."""


class _Function(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = function


def optimize(
    module_or_function: Callable[..., Any],
    example_inputs: torch.Tensor | Sequence[Any] | Mapping[str, Any],
    request: str = "",
    *,
    ranges: Ranges | None = None,
    out: str | PathLike[str] | None = None,
    run: str | None = None,
    **options: Any,
) -> Optimized:
    """Write, check and time a kernel for one call of a module or function.

    Args:
        example_inputs: The call's positional arguments, or its keyword arguments as a dict.
        request: Words that set options, and advise a model.
        ranges: Sizes that may vary, as in `{"x": {0: (1, 4096)}}`.
        out: Where to write the files. Default: under `WARPWRIGHT_HOME`.
        run: The id of an earlier run of the same code, to go on with or to load again.
        options: The flags of `warpwright optimize` by name: `model`, `base_url`, `objective`,
            `backward`, `tolerance`, `libraries`, `language`, `target` and the `max_` budgets.

    Raises:
        WarpwrightError: With the cause and the mend, if the run cannot finish.
    """
    module, name = _as_module(module_or_function)
    example = example_call(module, example_inputs)
    asked = run_request(name, request, options)
    ranges = checked("ranges", ranges, Ranges | None, 'Write it as in {"x": {0: (1, 4096)}}.')
    run = checked("run", run, str | None, "Pass an earlier result's `run`.")
    if (out := checked("out", out, Path | None, A_FOLDER)) is not None:
        session.require_writable(Path(out))
    trains = asked.backward or read_options(request, {}).backward
    captured = capture(module, name, example, ranges or {}, backward=trains)
    store = Store.open()
    if run:
        run_id = _earlier(store, run, asked, captured)
    else:
        run_id = runs.create(store, _with_task(store, asked, captured, example)).id
    if store.runs.get(run_id).status != "done":
        with LocalGpus(store, [None]) as executor:
            session.follow(store, run_id, executor)
    ledger = store.ledgers.get(run_id)
    if ledger.outcome is None:
        stopped = session.why_unfinished(ledger.run, f"Go on by passing run={run_id!r}.")
        raise KeyboardInterrupt(stopped) if isinstance(stopped, session.Interrupted) else stopped
    folder = Path(out) if out is not None else store.database.home / "results" / run_id
    kept = write_files(ledger, folder)
    console(stderr=True).print(views.result(ledger), views.files(folder, kept), sep="\n")
    backward = ledger.outcome.final is not None and ledger.outcome.final.verdict.covers_gradients
    return Optimized(
        module=drop_in(module, example, captured, folder / "kernel.py", backward),
        summary=ledger.outcome.summary,
        speedup=ledger.outcome.speedup,
        run=run_id,
        folder=folder,
    )


def _as_module(subject: Callable[..., Any]) -> tuple[nn.Module, str]:
    if isinstance(subject, nn.Module):
        return subject, type(subject).__name__
    if inspect.isclass(subject) or not callable(subject):
        raise InputError(
            f"{subject!r:.80} cannot be optimised.", "Pass a function or a module's instance."
        )
    return _Function(subject), getattr(subject, "__name__", type(subject).__name__)


def _with_task(store: Store, asked: RunRequest, captured: Captured, example: Call) -> RunRequest:
    attachments = {ATTACHMENT: store.blobs.put(captured.attachment)}
    strided = not all(tensor.is_contiguous() for tensor in example.named_tensors().values())
    constraints = asked.constraints or Constraints()
    return asked.model_copy(
        update={
            "reference": Reference(source=captured.source, attachments=attachments),
            "cells": captured.cells if captured.ranges else (),
            "ranges": captured.ranges,
            "constraints": constraints.model_copy(update={"strided_inputs": strided}),
        }
    )


def _earlier(store: Store, run: str, asked: RunRequest, captured: Captured) -> str:
    before = store.ledgers.get(store.runs.find(run).id)
    source = before.request.reference and before.request.reference.source
    if source != captured.source or before.request.ranges != captured.ranges:
        raise InputError(
            f"The run {before.run.id} optimised other code, shapes or ranges.",
            "Leave out `run` to start a new one.",
        )
    if changed := _changed_terms(before, asked):
        raise InputError(
            f"The run {before.run.id} was made with another {listed(changed)}.",
            "Leave out `run` to start a new one.",
        )
    runs.reopen(store, before.run.id)
    return before.run.id


def _changed_terms(before: Ledger, asked: RunRequest) -> list[str]:
    """The options given now that the earlier run was neither asked for nor settled on."""
    earlier = [_terms(before.request)]
    if setup := before.setup:
        earlier.append(_terms(setup.contract) | {"language": setup.language})
    given = {name: value for name, value in _terms(asked).items() if value}
    return [f"`{name}`" for name in given if all(given[name] != then[name] for then in earlier)]


def _terms(of: RunRequest | Contract) -> dict[str, object]:
    names = ("request", "language", "objective", "tolerance", "target", "backward")
    libraries = of.constraints and of.constraints.libraries
    return {name: getattr(of, name, None) for name in names} | {"libraries": libraries}
