"""Rank a model's modules, optimise the best as a batch, and keep the swaps that pay."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from pathlib import Path

from warpwright.contract.contract import Constraints, Reference
from warpwright.contract.errors import AnswerNeeded, InputError
from warpwright.contract.ledger import Outcome
from warpwright.contract.record import digest
from warpwright.contract.request import RunRequest
from warpwright.evaluator.whole_model.records import (
    CapturedTask,
    Kind,
    Proof,
    Prospect,
    Ranking,
    Swap,
    Wanted,
)
from warpwright.service import runs
from warpwright.service.accelerate.result import (
    Acceleration,
    ModuleResult,
    SavedKernel,
    speedups,
    summarise,
)
from warpwright.service.accelerate.workpiece import Workpiece
from warpwright.service.batch_files.rows import BatchFile, Row
from warpwright.service.batches.folder import BatchFolder
from warpwright.service.batches.local import run_rows
from warpwright.service.batches.summary import BatchSummary, RowSummary
from warpwright.store.store import Store


@dataclass(frozen=True)
class Search:
    """How the modules are optimised. A request that no run could use is refused at once."""

    request: RunRequest
    """The name of the model, and the options of every module's run."""
    wanted: Wanted
    folder: Path
    gpus: Sequence[int | None]
    jobs: int | None

    def __post_init__(self) -> None:
        if self.request.objective not in (None, "latency"):
            cause = "A whole model is accelerated for its latency only."
            raise InputError(cause, "Leave out `objective`.")
        if self.wanted.top < 1:
            raise InputError(f"`top` cannot be {self.wanted.top}.", "Give 1 or more.")
        runs.validate(self.request.model_copy(update={"reference": Reference(source="")}))


@dataclass(frozen=True)
class Watcher:
    say: Callable[[str], None]
    follow: Callable[[Generator[BatchSummary, None, None]], BatchSummary]
    """Consumes a batch's summaries, and returns the last."""


def accelerate(store: Store, model: Workpiece, search: Search, watcher: Watcher) -> Acceleration:
    """Writes the result to the search's folder. The same call goes on with an unfinished one."""
    watcher.say("Profiling the model.")
    ranking = model.rank(search.wanted)
    tasks = {each.name: each.task for each in ranking.prospects if each.task}
    rows: dict[str, RowSummary] = {}
    if tasks:
        watcher.say(f"Optimising {', '.join(tasks)}.")
        rows = _optimise(store, tasks, search, watcher)
    outcomes = {name: found for name, row in rows.items() if (found := _useful(store, row))}
    swaps = tuple(
        _swap(each, tasks[each.name], outcomes[each.name])
        for each in ranking.prospects
        if each.name in outcomes
    )
    watcher.say("Trying the swaps in the whole model." if swaps else "There is nothing to swap.")
    proof = model.prove(swaps) if swaps or ranking.measured else Proof(decisions={})
    modules = tuple(
        _module(each, rows.get(each.name), outcomes.get(each.name), proof)
        for each in ranking.prospects
    )
    result = _result(search.request, ranking, modules, proof)
    result.save(search.folder)
    return result


def _optimise(
    store: Store, tasks: dict[str, CapturedTask], search: Search, watcher: Watcher
) -> dict[str, RowSummary]:
    file = BatchFile(
        rows=tuple(
            Row(name=name, line=place, request=_request(store, name, task, search.request))
            for place, (name, task) in enumerate(tasks.items(), start=1)
        )
    )
    folder = BatchFolder(search.folder, restores=True)
    jobs = search.jobs or len(tasks)
    summary = watcher.follow(run_rows(file, search.request.name, folder, search.gpus, jobs))
    if summary.counts["waiting"]:
        raise AnswerNeeded(
            "Some modules wait for a model's answer.",
            "`warpwright answer` lists the open prompts. Then accelerate the model again.",
        )
    return {row.name: row for row in summary.rows}


def _request(store: Store, name: str, task: CapturedTask, shared: RunRequest) -> RunRequest:
    attachments = {file: store.blobs.put(content) for file, content in task.attachments.items()}
    constraints = shared.constraints or Constraints()
    return shared.model_copy(
        update={
            "name": name,
            "backward": task.backward,
            "reference": Reference(source=task.source, attachments=attachments),
            "constraints": constraints.model_copy(update={"strided_inputs": task.strided_inputs}),
        }
    )


def _useful(store: Store, row: RowSummary) -> Outcome | None:
    """The outcome of a run whose file passed its checks and is more than the eager reference."""
    ledger = store.ledgers.get(row.run) if row.run and row.status == "done" else None
    if not (ledger and (outcome := ledger.outcome) and outcome.final):
        return None
    verdict = outcome.final.verdict
    if not (verdict.covers_gradients if ledger.request.backward else verdict.correct):
        return None
    is_eager = all(c.candidate is None and c.incumbent == "eager" for c in outcome.choices)
    return None if is_eager else outcome


def _swap(kind: Kind, task: CapturedTask, outcome: Outcome) -> Swap:
    return Swap(
        name=kind.name,
        module=kind.module,
        inputs=kind.inputs,
        code=task.code,
        source=outcome.source,
        language=outcome.language,
    )


def _module(
    prospect: Prospect, row: RowSummary | None, outcome: Outcome | None, proof: Proof
) -> ModuleResult:
    kind = prospect.model_dump(include=set(Kind.model_fields))
    if row is None or prospect.task is None:
        return ModuleResult(**kind, status="passed over", reason=prospect.passed_over)
    if outcome is None:
        return ModuleResult(**kind, status="no kernel", reason=row.message, run=row.run)
    decision = proof.decisions[prospect.name]
    return ModuleResult(
        **kind,
        status="kept" if decision.kept else "undone",
        reason=decision.reason,
        run=row.run,
        gain=decision.gain,
        kernel=SavedKernel(
            file=digest(outcome.source),
            code=prospect.task.code,
            language=outcome.language,
            is_torch_compile=all(choice.candidate is None for choice in outcome.choices),
        ),
    )


def _result(
    request: RunRequest, ranking: Ranking, modules: tuple[ModuleResult, ...], proof: Proof
) -> Acceleration:
    over_eager, over_compile = speedups(proof.times)
    return Acceleration(
        name=request.name,
        backward=request.backward,
        summary=summarise(modules, proof, request.backward),
        checked=bool(proof.precision),
        speedup=over_eager,
        speedup_over_compile=over_compile,
        times=proof.times,
        ranked_by="measurement" if ranking.measured else "estimate",
        time_us=ranking.time_us,
        modules=modules,
        precision=proof.precision,
        not_checked=proof.not_checked,
    )
