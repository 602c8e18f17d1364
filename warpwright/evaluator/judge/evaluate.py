"""One candidate, from its source to a verdict and, on a GPU, a timing and a gate."""

from warpwright.contract.readings import Evaluation
from warpwright.contract.record import digest
from warpwright.evaluator.jobs import Context
from warpwright.evaluator.judge.judging import Judging
from warpwright.evaluator.judge.on_gpu import OnGpu
from warpwright.evaluator.judge.session import Session
from warpwright.evaluator.judge.without_gpu import WithoutGpu
from warpwright.evaluator.protocol import EvaluateJob
from warpwright.evaluator.refusal import Refusal
from warpwright.evaluator.worker.absent_gpu import ASKS_FOR_GPU


def evaluate(job: EvaluateJob, context: Context) -> Evaluation:
    session = Session(job.contract, context)
    judging, refusal = _judged(job, session, sees_gpu="cuda.Stream" in job.source)
    leaves_cpu = refusal and refusal.fault in ("library-call", "no-kernel") and not session.on_gpu
    if leaves_cpu and ASKS_FOR_GPU.search(job.source):  # its kernels may be for CUDA tensors only
        again = _judged(job, session, sees_gpu=True)
        if again[1] is None or again[1].fault != "error":
            judging, refusal = again
    return Evaluation(
        contract_hash=job.contract.hash,
        candidate_hash=digest(job.source),
        machine=session.machine,
        verdict=judging.verdict(refusal),
        timings={} if refusal else judging.timings,
        rival_timings={} if refusal else judging.rival_timings,
        gate=None if refusal else judging.gate,
        resources=tuple(judging.policy.resources),
        conditions=judging.conditions,
        seconds=session.seconds,
    )


def _judged(job: EvaluateJob, session: Session, sees_gpu: bool) -> tuple[Judging, Refusal | None]:
    judging = (OnGpu if session.on_gpu else WithoutGpu)(job, session, sees_gpu)
    try:
        judging.run()
    except Refusal as refusal:
        return judging, refusal.with_traceback(None)
    return judging, None
