"""The model as algorithmist: a typed design, and no code."""

from dataclasses import dataclass
from functools import partial

from warpwright.agents.modelled import progress
from warpwright.agents.modelled.design import KINDS, Design, to_direction
from warpwright.agents.modelled.replies import ask_twice, read_form
from warpwright.agents.modelled.task import describe_task, rules
from warpwright.agents.models.gateway import Gateway
from warpwright.agents.models.provider import Prompt
from warpwright.agents.protocols import Situation
from warpwright.agents.recall import with_priors
from warpwright.contract.candidate import Direction
from warpwright.contract.errors import UnusableReply
from warpwright.contract.ledger import Ledger
from warpwright.prompts.render import cards, render
from warpwright.seeds_db.library import Library

MOST_DIRECTIONS = 4


@dataclass(frozen=True)
class ModelAlgorithmist:
    gateway: Gateway
    library: Library

    def propose(self, situation: Situation) -> tuple[Direction, ...]:
        ledger = situation.ledger
        if not _needs_a_design(ledger):
            return ()
        trial = len(ledger.candidates) + 1
        prompt, read = partial(self._prompt, situation), partial(_directions, situation)
        try:
            directions = ask_twice(self.gateway, f"design-{trial}", trial, prompt, read)
        except UnusableReply as error:
            if any(direction.origin == "model" for direction in ledger.directions):
                raise
            directions = (_undirected(situation, error),)
        return with_priors(self.library, situation, directions)

    def _prompt(self, situation: Situation, fault: str) -> Prompt:
        ledger = situation.ledger
        prefix, body = render(
            "algorithmist",
            language=situation.setup.language,
            task=describe_task(situation.setup),
            rules=rules(situation.setup),
            cards=cards("algorithms"),
            roofline=progress.roofline(situation),
            tried=progress.direction_lines(situation),
            advice=progress.Advice(
                diagnosis=progress.diagnosis(ledger),
                wishes=progress.wishes(ledger),
                lessons=progress.lessons(self.library, situation),
            ),
            fault=fault,
            kinds=KINDS,
        )
        return Prompt("algorithmist", prefix, body, Design)


def _needs_a_design(ledger: Ledger) -> bool:
    """When no direction is left, or a diagnosis has closed some and the rest are all tried."""
    retired = {name for diagnosis in ledger.diagnoses for name in diagnosis.retire}
    live = {d.id for d in ledger.directions if d.origin == "model"} - retired
    untried = live - {candidate.direction for candidate in ledger.candidates}
    return not live or bool(ledger.diagnoses and ledger.diagnoses[-1].retire and not untried)


def _directions(situation: Situation, reply: str) -> tuple[Direction, ...]:
    """An idea that the run has had before is taken only with a changed precondition."""
    design, ledger = read_form(reply, Design), situation.ledger
    titles = {direction.title.lower() for direction in ledger.directions}
    ids = {direction.id for direction in ledger.directions}
    fresh: dict[str, Direction] = {}
    for idea in design.reformulations[:MOST_DIRECTIONS]:
        direction = to_direction(situation, design, idea)
        if direction.title.lower() in titles and not idea.changed_precondition.strip():
            continue
        name = direction.id
        while name in ids or name in fresh:
            name += "+"
        fresh[name] = direction.model_copy(update={"id": name})
    if not fresh:
        raise UnusableReply("Each reformulation was tried before, and no precondition has changed.")
    return tuple(fresh.values())


def _undirected(situation: Situation, error: UnusableReply) -> Direction:
    """A model that cannot fill in a design may still be able to write a kernel."""
    bound = situation.first_bound
    return Direction(
        id="undirected",
        kind="other",
        title="The implementer's own choice",
        rationale=f"There is no design ({error.cause.rstrip('.')}). Move the fewest bytes.",
        bytes_moved=bound.min_bytes if bound else 0,
        flops=bound.flops if bound else 0,
        expected_gain=1.0,
        origin="model",
    )
