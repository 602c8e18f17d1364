"""The two jobs on a task file's whole model. Call these only in a confined process."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from warpwright.analysis.devices import find_device
from warpwright.contract.contract import Contract
from warpwright.contract.errors import TaskError
from warpwright.evaluator.backends import LANGUAGES, Launch
from warpwright.evaluator.capture.calls import Call
from warpwright.evaluator.jobs import Context
from warpwright.evaluator.machine import this_machine
from warpwright.evaluator.protocol import ProveJob, RankJob
from warpwright.evaluator.task import Task, set_tf32, without_cuda
from warpwright.evaluator.tensors import forward_signature
from warpwright.evaluator.whole_model.proof import prove
from warpwright.evaluator.whole_model.ranking import rank
from warpwright.evaluator.whole_model.records import KERNEL_FILE, Proof, Prospect, Ranking, Swap
from warpwright.evaluator.whole_model.steps import tensors_in
from warpwright.evaluator.whole_model.subject import Subject
from warpwright.evaluator.worker.absent_gpu import answer_for

_MAX_RECORDED_BYTES = 180 << 20
"""What fits in a job's result, as base64."""


class _Unwatched:
    watching = False

    def admit(self, launch: Launch) -> bool:
        return True


def rank_modules(job: RankJob, context: Context) -> Ranking:
    subject = _load(job.contract, context)
    with without_cuda(subject.device):
        ranking = rank(subject, job.contract.target, job.contract.tolerance.tf32, job.wanted)
    return ranking.model_copy(update={"prospects": tuple(_sendable(ranking.prospects))})


def prove_swaps(job: ProveJob, context: Context) -> Proof:
    subject = _load(job.contract, context)
    folder = Path.cwd() / "kernels"
    for swap in job.swaps:
        (folder / swap.name).mkdir(parents=True)
        (folder / swap.name / KERNEL_FILE).write_text(swap.source, "utf-8")
    interpreted = not subject.on_gpu and _interpret(job.swaps, job.contract.target)
    with without_cuda(subject.device):
        return prove(subject, job.swaps, folder, job.contract.tolerance, interpreted)[0]


def _sendable(prospects: Sequence[Prospect]) -> Iterator[Prospect]:
    """Floats are sampled, but masks and quantised weights are recorded whole."""
    room = _MAX_RECORDED_BYTES
    for prospect in prospects:
        size = sum(map(len, prospect.task.attachments.values())) if prospect.task else 0
        if size <= room:
            room -= size
            yield prospect
        else:
            why = "Its recorded tensors are too large to send; the Python API has no such limit."
            yield prospect.model_copy(update={"task": None, "passed_over": why})


def _load(contract: Contract, context: Context) -> Subject:
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    on_gpu = this_machine(context.confinement).target == contract.target
    if on_gpu:
        context.host.keep_gpu("whole model")
    set_tf32(contract.tolerance.tf32)
    task = Task(contract.reference, contract.cells[0], "cuda" if on_gpu else "cpu")
    model, arguments = task.model(), task.inputs()
    if contract.backward:
        for tensor, is_marked in zip(tensors_in(arguments), task.marks, strict=True):
            tensor.requires_grad_(is_marked)
    signature = forward_signature(model)
    try:
        return Subject(
            model, Call.of(signature, arguments, {}), contract.backward, context.host.gpu
        )
    except TypeError as error:
        cause = f"What get_inputs() returns does not fit the arguments {signature}: {error}."
        raise TaskError(cause, "Return the arguments of forward as a list.") from error


def _interpret(swaps: Sequence[Swap], target: str) -> bool:
    """Have the kernels run on the CPU, if all of them can."""
    backends = [LANGUAGES.load(name) for name in {swap.language for swap in swaps}]
    if not all(backend.interprets for backend in backends):
        return False
    if not torch.cuda.is_available():
        answer_for(find_device(target))
    for backend in backends:
        backend.install("interpret", target, _Unwatched())
    return True
