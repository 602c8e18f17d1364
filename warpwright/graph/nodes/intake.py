"""Intake: a request becomes a frozen contract whose reference is known to run."""

from contextlib import suppress

from warpwright.agents.intake import freeze, with_start
from warpwright.agents.protocols import Intake
from warpwright.agents.vocabulary import read_options, understand
from warpwright.analysis.devices import find_device, target_names
from warpwright.contract.contract import Contract, Reference
from warpwright.contract.errors import InputError, RequestError, TaskError, UnusableReply
from warpwright.contract.ledger import Setup
from warpwright.contract.request import RunRequest, Understanding
from warpwright.contract.shapes import Cell
from warpwright.evaluator.protocol import DescribeJob
from warpwright.graph.context import RunContext, away_from
from warpwright.graph.own_gpu import gpu_of, remember_gpu
from warpwright.graph.state import State
from warpwright.tools.start import read_start

ATTEMPTS = 3


def intake(run: RunContext, state: State) -> State:
    ledger = run.ledger()
    if ledger.setup is None:
        start = read_start(ledger.request)
        setup = _set_up(run, with_start(ledger.request, start))
        benchmark = ledger.request.benchmark
        notes = (*setup.assumptions, *start.notes, *(benchmark.notes if benchmark else ()))
        run.record(setup.model_copy(update={"assumptions": notes}))
    return {"turn": "go on"}


def _set_up(run: RunContext, request: RunRequest) -> Setup:
    if request.reference:
        _keep_to_its_gpu(run, request, read_options(request.request, {}))
        return _frozen(run, request, _words_beside(run, request, request.reference))
    try:
        words = understand(request.request)
    except RequestError:
        if run.team.model is None:
            raise
        return _set_up_with_model(run, request, run.team.model.intake)
    _keep_to_its_gpu(run, request, words)
    return _frozen(run, request, words)


def _keep_to_its_gpu(run: RunContext, request: RunRequest, words: Understanding) -> None:
    """A run that has met a GPU is frozen only on one, unless its target is another."""
    remember_gpu(run.store, run.id, run.machine)
    if run.machine.device is None and (gpu := gpu_of(run.store, run.id)):
        with suppress(InputError):
            freeze(request, words, gpu)
            raise away_from(gpu)


def _words_beside(run: RunContext, request: RunRequest, task: Reference) -> Understanding:
    """Words that come with a task may set options, and sizes by the names of its constants."""
    if not request.request.strip():
        return Understanding()
    contract = Contract(reference=task, cells=request.cells or (Cell(),), ranges=request.ranges)
    return read_options(request.request, run.run(DescribeJob(contract=contract)).constants)


def _set_up_with_model(run: RunContext, request: RunRequest, model: Intake) -> Setup:
    remember_gpu(run.store, run.id, run.machine)
    fault = None
    for attempt in range(ATTEMPTS):
        try:
            words = model.understand(request, fault, attempt)
            _keep_to_its_gpu(run, request, words)
            return _frozen(run, request, words)
        except (TaskError, UnusableReply) as error:
            fault = str(error)
    raise UnusableReply(
        f"The model wrote no reference that runs in {ATTEMPTS} attempts. The last: {fault}",
        "Give the PyTorch code with --task, or try another model.",
    )


def _frozen(run: RunContext, request: RunRequest, words: Understanding) -> Setup:
    terms = freeze(request, words, run.machine)
    description = run.run(DescribeJob(contract=terms.contract))
    target = terms.contract.target
    lacks = target in target_names() and find_device(target).lacks(description.signatures.values())
    return Setup(
        contract=terms.contract,
        description=description,
        machine=run.machine,
        language=terms.language,
        budget=terms.budget,
        assumptions=(*terms.assumptions, lacks) if lacks else terms.assumptions,
    )
