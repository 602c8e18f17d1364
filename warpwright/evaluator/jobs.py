"""The judge's entry point, and the table from a job's kind to the function that does it."""

import contextlib
import gc
import pkgutil
import traceback
from collections.abc import Callable
from dataclasses import dataclass

import torch

from warpwright.contract.errors import WarpwrightError
from warpwright.contract.readings import Description
from warpwright.contract.record import Record
from warpwright.evaluator.outcome import Failure, Order, Outcome
from warpwright.evaluator.processes.host import Host, Place
from warpwright.evaluator.refusal import Refusal

HANDLERS = {
    "machine": "warpwright.evaluator.machine:report_machine",
    "describe": "warpwright.evaluator.describe:describe",
    "trace": "warpwright.evaluator.jobs:trace",
    "baseline": "warpwright.evaluator.judge.baseline:measure_baseline",
    "ceilings": "warpwright.evaluator.measure.ceilings:report_ceilings",
    "evaluate": "warpwright.evaluator.judge.evaluate:evaluate",
    "sweep": "warpwright.evaluator.judge.sweep:sweep",
    "profile": "warpwright.evaluator.profiling.job:profile",
    "rank": "warpwright.evaluator.whole_model.jobs:rank_modules",
    "prove": "warpwright.evaluator.whole_model.jobs:prove_swaps",
}
"""Each is called as `handler(job, context)` in a confined process that serves one task."""


class CrampedError(Exception):
    """The job ran out of GPU memory that other jobs may have held, so its findings are void."""

    def __init__(self, share: float) -> None:
        self.share = share
        """The room with which to try again."""


@dataclass(frozen=True)
class Context:
    host: Host
    confinement: dict[str, bool]
    described: Description | None
    exits: contextlib.ExitStack
    """Unwound when the handler has returned."""
    is_warm: bool
    """Whether this process has done a job on the task before."""
    least_share: float
    """Of the GPU's memory, whatever the estimate."""

    @property
    def description(self) -> Description:
        if self.described is None:
            raise RuntimeError("this kind of job is given no description")
        return self.described


def trace(job: Record, _: Context) -> Record:
    tracer: Callable[[Record], Record] = pkgutil.resolve_name("warpwright.evaluator.tracing:trace")
    return tracer(job)


def serve(place: Place) -> None:
    """Until the owner closes the line. Ending sooner would free the GPU before the workers have."""
    is_warm = False
    while True:
        order = place.channel.receive(Order)
        share = 0.0
        while isinstance(outcome := _outcome(order, place, is_warm, share), float):
            share = outcome
            _tidy(place.host)
        place.channel.send(outcome)
        _tidy(place.host)
        is_warm = True


def _outcome(order: Order, place: Place, is_warm: bool, share: float) -> Outcome | float:
    """Or the larger share that the job has proved to need."""
    try:
        with contextlib.ExitStack() as exits:
            context = Context(
                place.host, place.confinement, order.description, exits, is_warm, share
            )
            result = pkgutil.resolve_name(HANDLERS[order.job.kind])(order.job, context)
        return Outcome(result=result.model_dump_json())
    except CrampedError as cramped:
        return cramped.share
    except WarpwrightError as error:
        return Outcome(failure=Failure.of(error))
    except Refusal as refusal:
        return Outcome(failure=Failure.of(WarpwrightError(refusal.reason)))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        ours = [frame for frame in frames if "warpwright/" in frame.filename][-3:]
        where = " < ".join(f"{frame.name}:{frame.lineno}" for frame in reversed(ours))
        cause = f"The {order.job.kind} job failed in {where}: {type(error).__name__}: {error}"
        return Outcome(failure=Failure.of(WarpwrightError(cause)))


def _tidy(host: Host) -> None:
    gc.collect()
    torch.cuda.empty_cache()
    host.dismiss()
