"""Algorithmist: directions from the built-in authors first, and from the model once they end."""

from collections.abc import Callable
from functools import partial

from warpwright.agents.generator import LANGUAGE
from warpwright.agents.protocols import Algorithmist, Situation
from warpwright.contract.candidate import Direction
from warpwright.contract.errors import ModelError, UnusableReply
from warpwright.contract.record import Record
from warpwright.graph import plan
from warpwright.graph.context import RunContext
from warpwright.graph.faults import contained
from warpwright.graph.state import State
from warpwright.graph.stopping import Halt, halt, model_halt

Directions = tuple[Direction, ...]


class Proposal(Record):
    directions: Directions = ()
    fault: str = ""


def algorithmist(run: RunContext, state: State) -> State:
    for origin, author in run.team.authors.items():
        _consult(run, f"directions:{origin}", partial(_by_rules, run, author))
    situation = run.situation()
    if plan.free_assignment(situation):
        return {"turn": "go on"}
    if run.team.model is None:
        return halt(run, _exhausted(situation))
    try:
        key = f"directions:model:{len(situation.ledger.candidates)}"
        fault = _consult(run, key, run.team.model.algorithmist.propose)
    except ModelError as error:
        return halt(run, model_halt(error))
    if plan.live_directions(run.situation()):
        return {"turn": "go on"}
    return halt(run, Halt(stop="exhausted", reason=f"No direction is left. {fault}".strip()))


def _by_rules(run: RunContext, author: Algorithmist, situation: Situation) -> Directions:
    with contained(run.store, run.id):
        return author.propose(situation)


def _consult(run: RunContext, key: str, propose: Callable[[Situation], Directions]) -> str:
    """Enter an agent's directions in the ledger. Returns why it gave none, if it failed."""

    def ask() -> Proposal:
        try:
            return Proposal(directions=propose(run.situation()))
        except UnusableReply as error:
            run.note(f"The algorithmist gave no directions. {error}")
            return Proposal(fault=str(error))

    proposal = run.once(key, Proposal, ask)
    for direction in proposal.directions:
        run.record(direction)
    return proposal.fault


def _exhausted(situation: Situation) -> Halt:
    if situation.setup.language != LANGUAGE:
        reason = "Tuning your kernel is all that the built-in rules can do outside Triton."
    elif any(direction.origin == "builtin" for direction in situation.ledger.directions):
        reason = "Every built-in direction that could gain has been tried."
    elif failure := situation.survey.trace_failure:
        reason = f"The reference could not be traced: {failure.rstrip('.')}."
    else:
        reason = "The built-in rules have no kernel for this reference."
        if empty := _empty_cell(situation):
            reason += f" The shape {empty} has an empty input; a range from 0 would cover it."
    return Halt(stop="exhausted", reason=f"{reason} A model (--model) can go further.")


def _empty_cell(situation: Situation) -> str | None:
    signatures = situation.setup.description.signatures.items()
    return next((cell for cell, s in signatures if any(0 in i.shape for i in s.inputs)), None)
