"""The model as implementer: a direction's first version, then one edit a trial, and repairs."""

import re
from dataclasses import dataclass
from textwrap import shorten

from warpwright.agents.modelled import progress
from warpwright.agents.modelled.task import describe_task, rules
from warpwright.agents.models.gateway import Gateway
from warpwright.agents.models.provider import Prompt
from warpwright.agents.protocols import Assignment, Situation
from warpwright.analysis.devices import find_device
from warpwright.contract.candidate import Draft
from warpwright.contract.errors import ModelError, UnusableReply
from warpwright.prompts.render import cards, render
from warpwright.seeds_db.advice import assembly_example
from warpwright.seeds_db.library import Library
from warpwright.seeds_db.records import Structure
from warpwright.tools.edits import EditError, apply_reply

FAULT_LENGTH = 800
ASSEMBLY_FAULT_LENGTH = 2000
"""The assembly checker lists all its findings, and each one needs its own edit."""
UNUSABLE_TRIALS = 2
CODE_START = re.compile(r"```|<{5}|@@|--- |diff |import |from \S+ import")


@dataclass(frozen=True)
class ModelImplementer:
    gateway: Gateway
    library: Library

    def implement(self, situation: Situation, assignment: Assignment) -> Draft:
        recent = [c for c in situation.ledger.candidates if c.origin == "model"][-UNUSABLE_TRIALS:]
        if len(recent) == UNUSABLE_TRIALS and not any(trial.draft for trial in recent):
            raise ModelError(
                f"The model sent no usable kernel in {UNUSABLE_TRIALS} trials. {recent[-1].reason}"
            )
        return self.repair(situation, assignment, None, "")

    def repair(
        self, situation: Situation, assignment: Assignment, draft: Draft | None, fault: str
    ) -> Draft:
        parent = assignment.parent
        base = draft.source if draft else parent.draft if parent else None
        key = f"trial-{assignment.number}"
        key += f"-repair-{assignment.attempt}" if assignment.attempt else ""
        prompt = self._prompt(situation, assignment, draft, base, fault)
        reply = self.gateway.ask(key, prompt, assignment.number)
        try:
            source = apply_reply(reply, base, "class ModelNew")
        except EditError as error:
            raise UnusableReply(error.cause, error.mend) from None
        if base and source.strip() == base.strip():
            raise UnusableReply("The reply changes nothing.")
        change = draft.change if draft else _change(reply) or assignment.direction.title
        return Draft(source=source, language=situation.setup.language, change=change)

    def _prompt(
        self,
        situation: Situation,
        assignment: Assignment,
        draft: Draft | None,
        base: str | None,
        fault: str,
    ) -> Prompt:
        """A repair sees only its draft and its fault."""
        ledger, direction, parent = situation.ledger, assignment.direction, assignment.parent
        advice = progress.Advice(wishes=progress.wishes(ledger))
        if draft is None:
            advice = progress.Advice(
                history=progress.history(ledger, direction),
                diagnosis=progress.diagnosis(ledger),
                wishes=advice.wishes,
                lessons=() if parent else progress.lessons(self.library, situation),
            )
        assembly = situation.setup.language == "amdgcn"
        takes_over = draft is None and parent and parent.direction != direction.id
        prefix, body = render(
            "implementer",
            language=situation.setup.language,
            task=describe_task(situation.setup),
            rules=rules(situation.setup),
            cards=_cards(situation),
            direction=direction,
            plan=direction.rationale if takes_over else "",
            kernel=(base or "").strip(),
            standing="" if draft else _standing(situation, assignment),
            advice=advice,
            example=_example(situation) if assembly and not base else "",
            fault=_trimmed(fault, ASSEMBLY_FAULT_LENGTH if assembly else FAULT_LENGTH),
        )
        return Prompt("implementer", prefix, body)


def _standing(situation: Situation, assignment: Assignment) -> str:
    """The verdict of the kernel in hand, and the fault of the direction's last trial, if any."""
    trials = [c for c in situation.ledger.candidates if c.direction == assignment.direction.id]
    lines = [progress.standing(situation, assignment.parent)] if assignment.parent else []
    if trials and not trials[-1].correct:
        lines.append(f"The last trial was dropped: {shorten(trials[-1].reason, 200)}")
    return "\n".join(lines)


def _cards(situation: Situation) -> str:
    setup = situation.setup
    bounds = situation.survey.bounds.values()
    multiplies = not bounds or any(bound.matmul_flops for bound in bounds)
    backward = ["backward"] * setup.contract.backward
    if multiplies and "wgmma" in find_device(setup.contract.target).features:
        return cards(setup.language, "hopper", f"{setup.language}-tma", *backward)
    return cards(setup.language, setup.contract.target, *backward)


def _change(reply: str) -> str:
    line = reply.strip().split("\n")[0]
    return "" if CODE_START.match(line) else shorten(line.strip("#* "), 140)


def _example(situation: Situation) -> str:
    structure = Structure.of(situation.setup, situation.trace)
    return assembly_example(structure, situation.setup.contract.target).strip()


def _trimmed(fault: str, length: int) -> str:
    """A compiler names the place first and the cause last, so the middle goes."""
    if len(fault) <= length:
        return fault
    return f"{fault[: length // 3]} [...] {fault[-2 * length // 3 :]}"
