"""The ledger's records as the terminal shows them."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from rich.console import Group, RenderableType
from rich.syntax import Syntax
from rich.text import Text

from warpwright.cli.output import table
from warpwright.contract.candidate import Direction
from warpwright.contract.contract import Contract
from warpwright.contract.ledger import Candidate, Choice, Diagnosis, Ledger, Setup, Spend, Survey
from warpwright.contract.readings import Evaluation, TensorSpec, Timing
from warpwright.delivery import wording

REFERENCE_LINES = 80
TENSORS_SHOWN = 6
REASON_LENGTH = 400
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: str, style: str = "") -> Text:
    """Words from a user, a task or a model, with nothing left that a terminal would obey."""
    return Text(_CONTROL.sub("", text), style)


def whole_run(ledger: Ledger) -> RenderableType:
    run = ledger.run
    parts: list[RenderableType] = [plain(f"Run {run.id} ({run.status}): {run.name}", "bold")]
    if ledger.setup:
        parts.append(contract(ledger.setup))
    if ledger.survey:
        parts.append(baseline(ledger.survey))
    parts += map(direction, ledger.directions)
    for each in ledger.candidates:
        parts.append(candidate(each, ledger.survey))
        parts += (diagnosis(found) for found in ledger.diagnoses if found.after == each.number)
    if ledger.outcome:
        parts.append(result(ledger))
    elif run.summary:
        parts.append(plain(f"{run.summary} {run.failure.mend if run.failure else ''}".strip()))
    return Group(*parts)


def contract(setup: Setup) -> RenderableType:
    shapes = [
        f"{label}: {_tensors((*signature.inputs, *signature.parameters))}"
        f" -> {_tensors(signature.outputs) or 'in place'}"
        for label, signature in setup.description.signatures.items()
    ]
    shapes += (f"any {r.name} from {r.low} to {r.high}" for r in setup.contract.ranges)
    return Group(
        _heading("Reference"),
        _source(setup.contract.reference.source),
        *_section("Shapes", shapes),
        *_section("Terms", _terms(setup.contract, setup)),
        *_section("Assumptions", setup.assumptions),
        "",
    )


def baseline(survey: Survey) -> RenderableType:
    incumbents = survey.baseline.incumbents
    cells = dict.fromkeys([*survey.bounds, *(cell for i in incumbents for cell in i.timings)])
    floor = "floor (estimate)" if incumbents else "floor (estimate from the data sheet)"
    headers = [
        "shape",
        *(f">{i.name}" for i in incumbents),
        f">{floor}",
        ">least traffic",
        ">eager's",
    ]
    rows = []
    for cell in cells:
        bound = survey.bounds.get(cell)
        traffic = (
            [wording.size(bound.min_bytes), wording.size(bound.reference_bytes)]
            if bound
            else ["-"] * 2
        )
        times = [_time(incumbent.timings.get(cell)) for incumbent in incumbents]
        rows.append([cell, *times, _us(bound.floor_us if bound else None), *traffic])
    notes = [f"{i.name} on {c}: {why}" for i in incumbents for c, why in i.missing.items()]
    if survey.trace_failure:
        notes.append(f"The reference could not be traced: {survey.trace_failure}")
    shown = [table(headers, rows)] if rows else []
    return Group(*shown, *(plain(note, "yellow") for note in notes), "")


def direction(proposed: Direction) -> Text:
    estimate = f"{wording.size(proposed.bytes_moved)}, {proposed.expected_gain:.1f}x eager"
    tail = "" if proposed.origin == "user" else f" (estimate: {estimate})"
    return Text.assemble(plain(f"Direction {proposed.id}: {proposed.title}"), (tail, "dim"))


def candidate(judged: Candidate, survey: Survey | None) -> Text:
    word, colour = ("kept", "green") if judged.kept else ("rejected", "red")
    if judged.wins and not judged.kept:
        word, colour = f"kept for {'; '.join(judged.wins)}", "green"
    facts = [_against_incumbent(cell, timing, survey) for cell, timing in judged.timings.items()]
    if judged.correct and not judged.timings:
        facts.append(f"not timed; {_resources(judged.evaluation)}".rstrip("; "))
    if judged.points_tried > len(judged.points):
        facts.append(f"{judged.points_tried} tuning points")
    if judged.spend.tokens:
        facts.append(spend(judged.spend))
    reason = " ".join(judged.reason.split())
    return Text.assemble(
        (f"Candidate {judged.number} ", "bold"),
        (word, colour),
        plain(f" [{judged.direction}] {judged.change}".rstrip()),
        plain(f"\n  {reason[:REASON_LENGTH]}{'...' * (len(reason) > REASON_LENGTH)}"),
        plain("".join(f"\n  {fact}" for fact in facts), "dim"),
    )


def diagnosis(found: Diagnosis) -> Text:
    lines = filter(None, (f"Diagnosis: {found.finding}", found.measurement, found.advice))
    return plain("\n  ".join(lines), "magenta")


def spend(spent: Spend) -> str:
    return f"{spent.tokens:,} tokens" + (f", ${spent.usd:.3f}" if spent.usd else "")


def result(ledger: Ledger) -> RenderableType:
    outcome = ledger.outcome
    assert outcome, "only a finished run has a result"
    final = outcome.final
    parts: list[RenderableType] = [""]
    if final and final.timings:
        headers = ("shape", "runs", ">time", ">best incumbent", ">speed-up (95%)", ">over floor")
        parts += [table(headers, (_row(ledger, final, choice) for choice in outcome.choices)), ""]
    parts += _section("Not checked", final.verdict.not_checked if final else ())
    parts += (plain(note, "yellow") for note in outcome.notes)
    longest = Counter(ledger.phase_seconds).most_common()
    phases = ", ".join(f"{name} {seconds:.0f} s" for name, seconds in longest if seconds >= 1)
    spent = f"; {spend(ledger.spend)}" if ledger.spend.tokens else ""
    parts.append(plain(f"Stopped: {outcome.stop_reason}"))
    parts.append(
        plain(f"Took {ledger.seconds:.0f} s{f' ({phases})' if phases else ''}{spent}", "dim")
    )
    works = any(choice.candidate is not None for choice in outcome.choices)
    return Group(*parts, plain(outcome.summary, "bold green" if works else "bold yellow"))


def files(folder: Path, kept: list[Path]) -> Text:
    moved = "".join(f"\nThe {path.stem} that was there is now {path.name}" for path in kept)
    return plain(f"Wrote kernel.py, result.json and report.html to {folder}{moved}")


def _row(ledger: Ledger, final: Evaluation, choice: Choice) -> list[str]:
    cell, survey = choice.cell, ledger.survey
    timing, gain = final.timings.get(cell), choice.speedup
    bound = survey.bounds.get(cell) if survey else None
    best = survey.best_incumbent(cell) if survey else None
    floor = bound.floor_us if bound else None
    return [
        cell,
        choice.incumbent or f"candidate {choice.candidate}",
        _time(timing),
        f"{_time(choice.rival)} ({best[0] if best else 'eager'})",
        f"{gain.value:.2f}x ({gain.low:.2f} to {gain.high:.2f})" if gain else "-",
        f"{timing.device_us.value / floor:.2f}x" if timing and floor else "-",
    ]


def _terms(terms: Contract, setup: Setup) -> list[str]:
    tolerance = terms.tolerance
    precision = f"within {tolerance.factor:g}x the reference's own error against fp64"
    if tolerance.rtol is not None or tolerance.atol is not None:
        precision = f"rtol {tolerance.rtol or 0:g}, atol {tolerance.atol or 0:g}"
    device = setup.machine.device
    where = f"timed on {device}" if device else "not timed: no GPU is in use"
    asked = terms.constraints.model_dump(exclude_defaults=True)
    return [
        f"{setup.language} for {terms.target}, {where}",
        f"objective: {terms.objective}{', forward and backward' * terms.backward}",
        f"precision: {precision}; TF32: {tolerance.tf32}",
        *(f"{name.replace('_', ' ')}: {value}" for name, value in asked.items()),
    ]


def _source(source: str) -> RenderableType:
    lines = plain(source).plain.strip().splitlines()
    if len(lines) > REFERENCE_LINES:
        lines[REFERENCE_LINES:] = [f"# ... {len(lines) - REFERENCE_LINES} more lines"]
    syntax = Syntax("", "python", theme="ansi_dark", background_color="default")
    text = syntax.highlight("\n".join(f"  {line}".rstrip() for line in lines))
    text.rstrip()
    return text


def _section(title: str, lines: Iterable[str]) -> list[RenderableType]:
    items = [plain(f"  {line}") for line in lines]
    return [_heading(title), *items] if items else []


def _heading(title: str) -> Text:
    return Text(title, "bold")


def _tensors(specs: tuple[TensorSpec, ...]) -> str:
    more = len(specs) - TENSORS_SHOWN
    return wording.tensors(specs[:TENSORS_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _against_incumbent(cell: str, timing: Timing, survey: Survey | None) -> str:
    best = survey.best_incumbent(cell) if survey else None
    if best is None or not timing.cost.value:
        return f"{cell}: {_time(timing)}"
    return f"{cell}: {_time(timing)}, {best[1].cost.value / timing.cost.value:.2f}x {best[0]}"


def _resources(evaluation: Evaluation | None) -> str:
    kernels = {
        f"{kernel.name} on {kernel.target}: {kernel.registers} registers, "
        f"{kernel.spill_bytes or 0} bytes spilled": None
        for kernel in (evaluation.resources if evaluation else ())
        if kernel.registers is not None
    }
    return "; ".join(kernels)


def _time(timing: Timing | None) -> str:
    if timing and timing.host_bound and timing.host_us:
        return f"{_us(timing.host_us.value)} (host-bound)"
    return _us(timing.device_us.value if timing else None)


def _us(microseconds: float | None) -> str:
    return "-" if microseconds is None else wording.duration(microseconds)
