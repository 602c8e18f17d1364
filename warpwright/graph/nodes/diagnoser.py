"""Diagnoser: after three rejects in a row, find what the plan got wrong."""

from functools import partial

from warpwright.agents.protocols import Situation
from warpwright.contract.errors import ModelError, UnavailableError, UnusableReply
from warpwright.contract.ledger import Candidate, Diagnosis
from warpwright.contract.readings import Profile
from warpwright.evaluator.protocol import ProfileJob
from warpwright.graph.context import RunContext
from warpwright.graph.state import State
from warpwright.graph.stopping import halt, model_halt


def diagnoser(run: RunContext, state: State) -> State:
    situation = run.situation()
    try:
        key = f"diagnosis:{situation.ledger.candidates[-1].number}"
        run.record(run.once(key, Diagnosis, lambda: _diagnose(run, situation)))
    except ModelError as error:
        return halt(run, model_halt(error))
    return {"turn": "go on"}


def _diagnose(run: RunContext, situation: Situation) -> Diagnosis:
    profiler = partial(_profile, run, situation)
    if run.team.model and situation.ledger.candidates[-1].origin == "model":
        try:
            return run.team.model.diagnoser.diagnose(situation, profiler)
        except UnusableReply as error:
            run.note(f"The model's diagnosis could not be used, so the rules give one. {error}")
    return run.team.diagnoser.diagnose(situation, profiler)


def _profile(
    run: RunContext, situation: Situation, candidate: Candidate, cell: str
) -> Profile | None:
    job = ProfileJob(
        contract=situation.setup.contract,
        source=candidate.source,
        language=candidate.language,
        cell=cell,
        counters=run.team.model is not None,  # they take a while, and only a model can act on them
    )
    try:
        return run.run(job)
    except UnavailableError as error:
        run.note(f"Candidate {candidate.number} could not be profiled. {error}")
        return None
