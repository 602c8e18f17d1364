"""Two extra looks at a model's draft, taken while a repair can still save it."""

from warpwright.agents.protocols import Situation
from warpwright.contract.candidate import Draft, Point
from warpwright.contract.errors import InputError, UnavailableError
from warpwright.contract.readings import Evaluation, Sweep
from warpwright.evaluator.protocol import EvaluateJob, SweepJob
from warpwright.graph.context import RunContext
from warpwright.tools.pinning import KernelSpace, read_space
from warpwright.tools.space import distinct

NO_KNOBS = '\nCONFIG = globals().get("CONFIG", {})\n'
"""A draft need not have anything to tune, but a sweep sets its point in `CONFIG`."""


def compile_error(run: RunContext, situation: Situation, draft: Draft) -> str | None:
    """Away from its GPU a run can still compile, and so spare a trip there for a typo."""
    if not situation.timed or run.machine.device is not None:
        return None
    contract = situation.setup.contract
    cell = contract.cells[0].label
    try:
        space = read_space(draft.source)
        job = SweepJob(
            contract=contract,
            source=draft.source + (NO_KNOBS if space is None else ""),
            language=draft.language,
            points={cell: ({},) if space is None else _extremes(space)},
        )
        sweep = run.once(
            f"compiled:{job.content_hash()}", Sweep, lambda: run.executor.run(job, run.stop)
        )
    except InputError as error:
        return str(error)
    except UnavailableError:
        return None
    errors = [reading.error for reading in sweep.readings.get(cell, ())]
    return errors[0] if errors and all(errors) else None


def at_hidden_sizes(run: RunContext, job: EvaluateJob, evaluation: Evaluation) -> Evaluation:
    """A kernel that is about to win must serve the contract's ranges. Otherwise later edits would
    inherit its fault, and the check of the delivered file would throw all of them away."""
    gate = evaluation.gate
    wins = evaluation.verdict.correct and (gate is None or gate.keep or gate.wins)
    if not (wins and job.contract.ranges):
        return evaluation
    final = run.run(job.model_copy(update={"depth": "final", "rivals": {}}))
    return evaluation if final.verdict.correct else final


def _extremes(space: KernelSpace) -> tuple[Point, ...]:
    """The draft's own point and its smallest, as one that is too large is the tuner's to drop."""
    smallest = space.anchor | {knob: values[0] for knob, values in space.axes.items()}
    return tuple(distinct([space.anchor, smallest]))
