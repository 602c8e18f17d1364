"""The model as diagnoser.

It commits to two hypotheses, a plan for each and the measurement between them before that
measurement is run. Code then picks the side, so one call is enough and hindsight has no say.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from textwrap import shorten

from pydantic import Field, field_validator

from warpwright.agents.modelled import progress
from warpwright.agents.modelled.replies import Form, ask_twice, read_form
from warpwright.agents.modelled.task import describe_task
from warpwright.agents.models.gateway import Gateway
from warpwright.agents.models.provider import Prompt
from warpwright.agents.protocols import Profiler, Situation
from warpwright.contract.errors import UnusableReply
from warpwright.contract.ledger import Candidate, Diagnosis
from warpwright.contract.readings import Profile
from warpwright.prompts.render import cards, render

REJECTS_SHOWN = 3


class Measurement(Form):
    candidate: int
    shape: str
    metric: str
    threshold: float


class Plan(Form):
    finding: str = Field(min_length=1)
    advice: str
    retire: list[str] = []


class Hypotheses(Form):
    cites: list[str] = Field(min_length=1)
    measure: Measurement
    if_above: Plan
    otherwise: Plan

    @field_validator("cites")
    @classmethod
    def _without_values(cls, cites: list[str]) -> list[str]:
        """Models copy a metric as the prompt shows it, with its value."""
        return [cite.partition("=")[0].strip() for cite in cites]


@dataclass(frozen=True)
class _Evidence:
    subject: Candidate
    profile: Profile
    measurable: Mapping[int, Candidate]
    shapes: list[str]


@dataclass(frozen=True)
class ModelDiagnoser:
    gateway: Gateway

    def diagnose(self, situation: Situation, profile: Profiler) -> Diagnosis:
        evidence = _evidence(situation, profile)
        last = situation.ledger.candidates[-1].number
        prompt, read = partial(_prompt, situation, evidence), partial(_read, situation, evidence)
        reply = ask_twice(self.gateway, f"diagnosis-{last}", last, prompt, read)
        asked = reply.measure
        second = profile(evidence.measurable[asked.candidate], asked.shape)
        if second is None or asked.metric not in second.metrics:
            raise UnusableReply(
                f"{asked.metric} could not be read for candidate {asked.candidate}."
            )
        value = second.metrics[asked.metric]
        above = value > asked.threshold
        plan = reply.if_above if above else reply.otherwise
        cited = _figures({name: evidence.profile.metrics[name] for name in reply.cites})
        return Diagnosis(
            after=last,
            finding=shorten(plan.finding, 400),
            advice=shorten(plan.advice, 400),
            measurement=f"Candidate {evidence.subject.number} has {cited}. Candidate "
            f"{asked.candidate} on {asked.shape} has {asked.metric}={value:.3g}, "
            f"{'above' if above else 'not above'} the {asked.threshold:g} between the hypotheses.",
            profile=evidence.profile,
            retire=tuple(plan.retire),
            origin="model",
        )


def _evidence(situation: Situation, profiler: Profiler) -> _Evidence:
    """A profile of the best kernel, and what else could be measured."""
    ledger = situation.ledger
    shapes = [cell.label for cell in situation.setup.contract.cells]
    subject = ledger.winners.get(shapes[0])
    recent = [c for c in ledger.candidates[-REJECTS_SHOWN:] if c.correct]
    profile = profiler(subject, shapes[0]) if subject and recent else None
    if subject is None or profile is None or not profile.metrics:
        raise UnusableReply("There are no profiles for it to compare.")
    return _Evidence(subject, profile, {c.number: c for c in [subject, *recent]}, shapes)


def _prompt(situation: Situation, evidence: _Evidence, fault: str) -> Prompt:
    ledger = situation.ledger
    prefix, body = render(
        "diagnoser",
        language=situation.setup.language,
        task=describe_task(situation.setup),
        cards=cards("profile"),
        roofline=progress.roofline(situation),
        tried=progress.direction_lines(situation),
        rejects=[
            f"#{c.number} {c.direction}: {progress.trial_line(ledger, c)} {shorten(c.reason, 140)}"
            for c in ledger.candidates[-REJECTS_SHOWN:]
        ],
        subject=evidence.subject.number,
        profile=evidence.profile,
        metrics=_figures(evidence.profile.metrics),
        advice=progress.Advice(
            diagnosis=progress.diagnosis(ledger), wishes=progress.wishes(ledger)
        ),
        fault=fault,
        candidates=list(evidence.measurable),
        shapes=evidence.shapes,
    )
    return Prompt("diagnoser", prefix, body, Hypotheses)


def _read(situation: Situation, evidence: _Evidence, text: str) -> Hypotheses:
    reply = read_form(text, Hypotheses)
    asked = reply.measure
    if unknown := {*reply.cites, asked.metric} - evidence.profile.metrics.keys():
        raise UnusableReply(f"The profile has no metric {', '.join(sorted(unknown))}.")
    if asked.candidate not in evidence.measurable or asked.shape not in evidence.shapes:
        raise UnusableReply("The measurement names a candidate or a shape that is not listed.")
    if (asked.candidate, asked.shape) == (evidence.subject.number, evidence.shapes[0]):
        raise UnusableReply("That measurement is already shown. Name another candidate or shape.")
    ids = {direction.id for direction in situation.ledger.directions}
    if unknown := {*reply.if_above.retire, *reply.otherwise.retire} - ids:
        raise UnusableReply(f"There is no direction {', '.join(sorted(unknown))}.")
    return reply


def _figures(metrics: Mapping[str, float]) -> str:
    return " ".join(f"{name}={value:.3g}" for name, value in metrics.items())
