"""What the nodes of one run work with."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar, cast

from warpwright.agents.protocols import Author, Diagnoser, ModelAgents, Situation
from warpwright.analysis.opgraph import Trace
from warpwright.contract.errors import AnswerNeeded, CancelledError
from warpwright.contract.events import Noted
from warpwright.contract.ledger import Ledger, Origin, Setup
from warpwright.contract.readings import Machine
from warpwright.contract.record import Record
from warpwright.evaluator.protocol import Executor, Job, MachineJob, Result, TraceJob
from warpwright.store.ledgers import Entry
from warpwright.store.store import Store

Kept = TypeVar("Kept", bound=Record)


@dataclass(frozen=True)
class Team:
    authors: Mapping[Origin, Author]
    """In the order in which they take their turns, all before the model."""
    diagnoser: Diagnoser
    model: ModelAgents | None = None
    solved: Callable[[Situation], bool] = lambda _: False
    """Whether the run has drawn level with an earlier, finished search of its contract."""


@dataclass(frozen=True)
class RunContext:
    """One run's store, agents and executor. It is itself an executor that repeats no job."""

    id: str
    store: Store
    executor: Executor
    team: Team
    stop: threading.Event = field(default_factory=threading.Event)

    @cached_property
    def machine(self) -> Machine:
        """Where the executor is now. A home may have moved since the run began."""
        return self.executor.run(MachineJob(), self.stop)

    def run(self, job: Job[Result], cancel: threading.Event | None = None) -> Result:
        def work() -> Result:
            self.check_stop()
            self._require_same_device()
            result = self.executor.run(job, cancel or self.stop)
            self.check_stop()  # The signal that stops a run may also have killed the job's worker.
            return result

        key = f"{type(job).__name__}:{job.content_hash()}"
        return self.once(key, cast(type[Result], job.result), work)

    def once(self, key: str, kind: type[Kept], work: Callable[[], Kept]) -> Kept:
        """The result of `work`, which is done only if this run has not finished it before."""
        result = self.store.memos.get(self.id, key, kind)
        if result is None:
            result = work()
            self.store.memos.put(self.id, key, result)
        return result

    def recall(self, key: str, kind: type[Kept]) -> Kept:
        """What an earlier node kept under `key`."""
        result = self.store.memos.get(self.id, key, kind)
        assert result is not None, f"no node has kept {key}"
        return result

    def check_stop(self) -> None:
        if self.stop.is_set():
            raise CancelledError("The run was stopped.")

    def ledger(self) -> Ledger:
        return self.store.ledgers.get(self.id)

    def record(self, entry: Entry) -> None:
        self.store.ledgers.add(self.id, entry)

    def note(self, text: str) -> None:
        self.store.events.add(self.id, Noted(text=text))

    def trace(self, setup: Setup) -> Trace:
        if setup.contract.reference.is_kernel:
            return Trace()
        small_cells = () if setup.machine.device else setup.description.small_cells
        return self.run(TraceJob(contract=setup.contract, extra_cells=small_cells))

    def situation(self) -> Situation:
        ledger = self.ledger()
        assert ledger.setup and ledger.survey, "the baseline comes first"
        return Situation(ledger, ledger.setup, ledger.survey, self.trace(ledger.setup))

    def _require_same_device(self) -> None:
        """Readings from different devices are never compared, so the run waits for its own."""
        setup = self.store.ledgers.setup(self.id)
        if setup and setup.machine.device != self.machine.device:
            raise away_from(setup.machine)


def away_from(machine: Machine) -> AnswerNeeded:
    if machine.device is None:
        return AnswerNeeded(
            "This run began with no GPU, so it is never timed.",
            "Resume it with --gpus none, or start a new run here.",
        )
    return AnswerNeeded(
        f"This run began on {machine.device}, and its next step needs it.",
        "Resume it on a machine with that GPU.",
    )
