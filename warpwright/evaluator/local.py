"""An executor on this machine. The calling process never imports torch."""

import contextlib
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self, cast

from warpwright.contract.contract import Contract
from warpwright.contract.errors import (
    CancelledError,
    InputError,
    TaskError,
    UnavailableError,
    WarpwrightError,
)
from warpwright.contract.readings import Baseline, Ceilings, Description
from warpwright.contract.record import Record, digest
from warpwright.contract.settings import Settings
from warpwright.contract.system import require_judge
from warpwright.evaluator.gpus import gpu_uuids, visible_gpus
from warpwright.evaluator.judges import IdleJudges, Judge
from warpwright.evaluator.outcome import CeilingsJob, Order, Outcome
from warpwright.evaluator.processes.channel import Channel, ChannelClosedError
from warpwright.evaluator.processes.environment import scrubbed_environment
from warpwright.evaluator.processes.host import Assignment, Compiler, Host
from warpwright.evaluator.processes.lock import lock_file
from warpwright.evaluator.protocol import (
    AnyJob,
    BaselineJob,
    DescribeJob,
    EvaluateJob,
    Job,
    ProfileJob,
    Result,
    SweepJob,
    TraceJob,
)

__all__ = ["LocalExecutor", "visible_gpus"]

_POLL_SECONDS = 0.05
_TASK_SECONDS = 120.0
"""How long a task may take to load and run once."""
_JUDGE_SECONDS = 600.0
"""How long a judge may work, besides the time that its job gives to candidates and compilers."""
_REMEMBERED_DESCRIPTIONS = 64


class LocalExecutor:
    """Runs jobs in confined children of a warm parent, which starts loading at once.

    `gpu` is one of `visible_gpus()`; `None` takes the first, or the CPU where there is none.
    `blobs` reads a reference's attachments by digest.
    """

    def __init__(self, gpu: int | None = None, blobs: Callable[[str], bytes] | None = None) -> None:
        require_judge()
        self._uuid = _choose_gpu(gpu)
        self._blobs = blobs
        settings = Settings()
        self._cache = settings.home.absolute() / "cache"
        self._lock_log = settings.lock_log and settings.lock_log.absolute()
        self._descriptions: dict[str, Description] = {}
        self._ceilings: Ceilings | None = None
        self._compilers: tuple[Compiler, ...] = ()
        self._idle = IdleJudges()
        self._guard, self._ceilings_guard = threading.Lock(), threading.Lock()
        self._closed = threading.Event()
        self._start_nursery()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Cancel the jobs under way, and end the warm parent."""
        with self._guard:
            self._closed.set()
            self._stop_nursery()
        self._idle.close()

    def run(self, job: Job[Result], cancel: threading.Event | None = None) -> Result:
        cancel = cancel or threading.Event()
        if isinstance(job, DescribeJob):
            return cast(Result, self._describe(job.contract, cancel))
        if not isinstance(job, BaselineJob | EvaluateJob | SweepJob | ProfileJob):
            return cast(Result, self._do(Order(job=cast(AnyJob, job)), cancel))
        order = Order(job=job, description=self._describe(job.contract, cancel))
        if isinstance(job, BaselineJob) and self._uuid:
            return cast(Result, self._baseline(order, cancel))
        return cast(Result, self._do(order, cancel))

    def _baseline(self, order: Order, cancel: threading.Event) -> Baseline:
        with ThreadPoolExecutor(1) as pool:
            ceilings = pool.submit(self._measure_ceilings, cancel)
            baseline = cast(Baseline, self._do(order, cancel))
        if baseline.machine.device is None:
            return baseline
        return baseline.model_copy(update={"ceilings": ceilings.result()})

    def _measure_ceilings(self, cancel: threading.Event) -> Ceilings:
        with self._ceilings_guard:
            if self._ceilings is None:
                self._ceilings = cast(Ceilings, self._do(Order(job=CeilingsJob()), cancel))
            return self._ceilings

    def _describe(self, contract: Contract, cancel: threading.Event) -> Description:
        shapes = Contract(
            reference=contract.reference,
            cells=contract.cells,
            ranges=contract.ranges,
            backward=contract.backward,
        )
        description = self._descriptions.get(shapes.hash)
        if description is None:
            description = cast(
                Description, self._do(Order(job=DescribeJob(contract=shapes)), cancel)
            )
            with self._guard:
                self._descriptions[shapes.hash] = description
                if len(self._descriptions) > _REMEMBERED_DESCRIPTIONS:
                    del self._descriptions[next(iter(self._descriptions))]
        return description

    def _do(self, order: Order, cancel: threading.Event) -> Record:
        self._stop_if_cancelled(cancel)
        assignment = self._assign(order.job)
        reuses = isinstance(order.job, BaselineJob | EvaluateJob | SweepJob)
        with contextlib.ExitStack() as ending:
            try:
                judge = (reuses and self._idle.take(assignment)) or self._hire(
                    order, assignment, cancel
                )
                ending.callback(judge.close)
                outcome = self._converse(order, judge, cancel)
            except ChannelClosedError as error:
                self._stop_if_cancelled(cancel)
                raise self._nursery_failure() from error
            if outcome.failure:
                raise outcome.failure.error()
            if reuses:
                ending.pop_all()
                self._idle.put(judge)
        return order.job.result.model_validate_json(outcome.result or "")

    def _hire(self, order: Order, assignment: Assignment, cancel: threading.Event) -> Judge:
        with contextlib.ExitStack() as ending:
            keeper, assignment = self._open_keeper(assignment)
            ending.callback(keeper.close)
            self._await(keeper, cancel, lambda: None)
            host = Host(keeper)
            host.read_greeting()
            patient = isinstance(order.job, DescribeJob | TraceJob)
            child = host.spawn("warpwright.evaluator.jobs:serve", hosted=True, patient=patient)
            ending.pop_all()
        return Judge(assignment, keeper, host, child)

    def _converse(self, order: Order, judge: Judge, cancel: threading.Event) -> Outcome:
        limit, began, channel = _time_limit(order.job), judge.host.clock(), judge.child.channel

        def check_clock() -> None:
            if judge.host.clock() - began > limit:
                cause = f"The task did not finish within {limit:.0f} s ({order.job.kind})."
                raise TaskError(cause, "Look for an endless loop, or use smaller shapes.")

        try:
            channel.send(order)
            self._await(channel, cancel, check_clock)
            return channel.receive(Outcome, timeout=_TASK_SECONDS)
        except (ChannelClosedError, TimeoutError) as error:
            ending = judge.child.stop(grace=1.0)
            last_words = "".join(ending.output.strip().splitlines()[-1:])
            cause = f"The process that ran the task {ending}. {last_words}".strip()
            raise TaskError(cause, "Check that the task runs in plain Python.") from error

    def _await(self, channel: Channel, cancel: threading.Event, check: Callable[[], None]) -> None:
        polls = 0
        while not channel.ready(_POLL_SECONDS):
            self._stop_if_cancelled(cancel)
            polls += 1
            if polls % 20 == 0:
                check()

    def _stop_if_cancelled(self, cancel: threading.Event) -> None:
        if cancel.is_set() or self._closed.is_set():
            raise CancelledError("The work was cancelled.")

    def _assign(self, job: AnyJob | CeilingsJob) -> Assignment:
        contract: Contract | None = getattr(job, "contract", None)
        gpu_lock = lock_file(self._uuid) if self._uuid else None
        if contract is None:
            cache = self._cache / "machine"
            return Assignment(cache=cache, gpu_lock=gpu_lock, lock_log=self._lock_log)
        cache = self._cache / contract.reference.content_hash()
        return Assignment(
            cache=cache,
            attachments={
                name: self._lay_out(name, blob, cache)
                for name, blob in contract.reference.attachments.items()
            },
            gpu_lock=gpu_lock,
            lock_log=self._lock_log,
            name=contract.reference.content_hash()[:8],
            compilers=(
                *(["inductor"] if _runs_inductor(job) else []),
                *(["nvrtc"] if getattr(job, "language", "") == "cuda" else []),
            ),
            instruments=isinstance(job, BaselineJob | EvaluateJob | SweepJob | ProfileJob),
        )

    def _lay_out(self, name: str, blob: str, cache: Path) -> Path:
        if Path(name).name != name or name in ("", "..", "cache"):
            raise TaskError(f"{name!r} cannot name an attachment.", "Use a plain file name.")
        path = cache / f"{digest(blob)}.attachment"
        if not path.is_file():
            if self._blobs is None:
                raise TaskError(f"The task's attachment {name} is missing.", "Submit it again.")
            cache.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=cache, delete=False) as partial:
                partial.write(self._blobs(blob))
            Path(partial.name).replace(path)
        return path

    def _open_keeper(self, assignment: Assignment) -> tuple[Channel, Assignment]:
        """The assignment comes back with every compiler that the warm parent has by now."""
        near, far = Channel.pair()
        with self._guard, contextlib.closing(far):
            self._stop_if_cancelled(self._closed)
            if self._nursery.poll() is not None:
                self._stop_nursery()
                self._start_nursery()
            self._compilers = tuple(dict.fromkeys((*self._compilers, *assignment.compilers)))
            assignment = assignment.model_copy(update={"compilers": self._compilers})
            with contextlib.suppress(ChannelClosedError):  # `near` then reads as closed
                self._control.send(assignment, [far.fileno()])
        return near, assignment

    def _start_nursery(self) -> None:
        self._control, far = Channel.pair()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the nursery
        environment = scrubbed_environment(self._uuid)
        environment["TRITON_CACHE_DIR"] = str(self._cache / "runtime" / "triton")
        with contextlib.closing(far):
            self._nursery = subprocess.Popen(
                [
                    sys.executable,
                    "-Pm",
                    "warpwright.evaluator.processes.nursery",
                    str(far.fileno()),
                ],
                env=environment,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[far.fileno()],
                start_new_session=True,  # Ctrl-C is for the owner to handle
            )

    def _stop_nursery(self) -> None:
        self._control.close()
        self._nursery.kill()
        self._nursery.wait()
        self._log.close()

    def _nursery_failure(self) -> WarpwrightError:
        with self._guard:
            self._stop_if_cancelled(self._closed)
            self._log.seek(0)
            last_words = b"".join(self._log.read().strip().splitlines()[-1:])
        cause = f"The executor's process ended early. {last_words.decode(errors='replace')}"
        return UnavailableError(cause.strip(), "Run `warpwright doctor`.")


def _choose_gpu(gpu: int | None) -> str | None:
    uuids = gpu_uuids()
    if gpu is None:
        return uuids[0] if uuids else None
    if not 0 <= gpu < len(uuids):
        raise InputError(
            f"There is no GPU {gpu}: this machine shows {len(uuids)}.",
            "`warpwright doctor` lists them.",
        )
    return uuids[gpu]


def _runs_inductor(job: AnyJob | CeilingsJob) -> bool:
    if isinstance(job, EvaluateJob):
        compiled = (rival.incumbent not in (None, "eager") for rival in job.rivals.values())
        return bool(job.fallback_cells) or any(compiled)
    return isinstance(job, BaselineJob)


def _time_limit(job: AnyJob | CeilingsJob) -> float:
    """A backstop against task code that hangs. The judge keeps the candidate's own time."""
    if isinstance(job, DescribeJob):
        return _TASK_SECONDS
    given: float = getattr(job, "timeout", 0.0) + getattr(job, "compile_seconds", 0.0)
    return _JUDGE_SECONDS + 4 * given
