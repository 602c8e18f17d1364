"""The server's side: claim accepted runs and drive each in a thread, its jobs going to workers."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from warpwright.contract.errors import WarpwrightError
from warpwright.contract.events import Noted
from warpwright.contract.readings import Machine
from warpwright.graph.own_gpu import gpu_of
from warpwright.service import runs
from warpwright.service.fleet.executor import QueuedExecutor, choose_device
from warpwright.service.fleet.lease import every, lease, new_member_id
from warpwright.service.fleet.queue import JobQueue, device_of
from warpwright.service.limits import RUNS_PER_GPU, ServiceSettings
from warpwright.store.fleet import Members, ServedRuns
from warpwright.store.store import Store

TICK_SECONDS = 0.1
STOP_SECONDS = 5

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Drive:
    thread: threading.Thread
    stop: threading.Event


class Dispatcher:
    """A run's checkpoint owns its progress, so any server can go on where a lost one stopped."""

    def __init__(
        self, store: Store, queue: JobQueue, settings: ServiceSettings, jobs: int | None = None
    ) -> None:
        self._id = new_member_id()
        self._store = store
        self._queue = queue
        self._settings = settings
        self._jobs = jobs
        self._members = Members(store.database)
        self._served = ServedRuns(store.database)
        self._drives: dict[str, Drive] = {}

    @contextmanager
    def dispatching(self) -> Iterator[None]:
        """Drive runs during the block. Those still open at its end are left queued."""
        with lease(self._members, self._id, self._settings.lease_seconds):
            try:
                with every(TICK_SECONDS, self._tick):
                    yield
            finally:
                for drive in self._drives.values():
                    drive.stop.set()
                for drive in self._drives.values():
                    drive.thread.join(STOP_SECONDS)

    def _tick(self) -> None:
        self._tend_drives()
        workers = list(self._members.workers().values())
        slots = self._jobs or RUNS_PER_GPU * len(workers)
        # One more slot is kept for single runs, so that a person never waits behind a batch.
        while workers and len(self._drives) <= slots:
            run_id = self._served.claim(self._id, batched=len(self._drives) < slots)
            if run_id is None:
                return
            if run_id not in self._drives:
                stop = threading.Event()
                arguments = (run_id, workers, stop)
                thread = threading.Thread(target=self._drive, args=arguments, daemon=True)
                self._drives[run_id] = Drive(thread, stop)
                thread.start()

    def _tend_drives(self) -> None:
        """Release the runs that have ended, and stop those that another server has taken."""
        held = self._served.held(list(self._drives), self._id) if self._drives else set()
        for run_id, drive in list(self._drives.items()):
            if not drive.thread.is_alive():
                self._served.release(run_id, self._id)
                del self._drives[run_id]
            elif run_id not in held:
                drive.stop.set()

    def _drive(self, run_id: str, workers: list[Machine], stop: threading.Event) -> None:
        try:
            device = self._place(run_id, workers)
            executor = QueuedExecutor(self._queue, run_id, device, self._settings.max_tensor_bytes)
            run = runs.drive(self._store, run_id, executor, stop)
            if not stop.is_set():
                self._queue.forget(run_id)
            log.info("Run %s: %s", run_id, run.status)
        except WarpwrightError as error:  # a terminal has resumed it, or it has been deleted
            log.info("%s", error.cause)
            stop.wait(STOP_SECONDS)
        except Exception:
            log.exception("Run %s was interrupted, and will be taken up again", run_id)
            stop.wait(STOP_SECONDS)

    def _place(self, run_id: str, workers: list[Machine]) -> str:
        ledger = self._store.ledgers.get(run_id)
        if began_on := ledger.setup.machine if ledger.setup else gpu_of(self._store, run_id):
            device = device_of(began_on)
        else:
            device = self._served.pin(run_id, choose_device(workers, ledger.request.target))
        if device not in map(device_of, workers):
            note = f"Waiting for a worker with {device}, on which this run began."
            self._store.events.add(run_id, Noted(text=note))
        return device
