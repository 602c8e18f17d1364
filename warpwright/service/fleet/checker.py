"""Judge one kernel on a worker, outside any run, while the client waits."""

import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from warpwright.contract.errors import CancelledError, UnavailableError
from warpwright.contract.readings import Evaluation
from warpwright.contract.request import RunRequest
from warpwright.evaluator.protocol import DescribeJob, MachineJob
from warpwright.service.checking import check_job, with_kernel
from warpwright.service.fleet.executor import QueuedExecutor, choose_device
from warpwright.service.fleet.lease import every
from warpwright.service.fleet.queue import JobQueue, device_of
from warpwright.service.limits import QueueFullError
from warpwright.service.tensor_limit import check_spelled
from warpwright.store.fleet import Members

CHECKS_AT_ONCE = 8
"""Each holds a thread of the web server until its verdict comes."""
WATCH_SECONDS = 1


class Checker:
    def __init__(self, members: Members, queue: JobQueue, max_tensor_bytes: int) -> None:
        self._members = members
        self._queue = queue
        self._max_tensor_bytes = max_tensor_bytes
        self._slots = threading.Semaphore(CHECKS_AT_ONCE)

    def check(self, terms: RunRequest, source: str, timeout: float) -> Evaluation:
        asked = with_kernel(terms, source)
        check_spelled(asked, self._max_tensor_bytes)
        with self._executor(terms.target) as (executor, deserted):
            job = check_job(asked, executor.run(MachineJob(), deserted))
            executor.run(DescribeJob(contract=job.contract), deserted)
            return executor.run(job.model_copy(update={"timeout": timeout}), deserted)

    @contextmanager
    def _executor(self, target: str | None) -> Iterator[tuple[QueuedExecutor, threading.Event]]:
        """An executor, and an event that is set once no worker is left to serve it."""
        workers = self._members.workers().values()
        if not workers:
            raise UnavailableError("No worker is running.", "Try again, or start one.")
        owner, device = f"check-{secrets.token_hex(8)}", choose_device(workers, target)
        deserted = threading.Event()

        def watch() -> None:
            if device not in map(device_of, self._members.workers().values()):
                deserted.set()

        if not self._slots.acquire(blocking=False):
            raise QueueFullError(f"{CHECKS_AT_ONCE} checks are under way.", "Try again later.")
        try:
            with every(WATCH_SECONDS, watch):
                yield QueuedExecutor(self._queue, owner, device, self._max_tensor_bytes), deserted
        except CancelledError as error:
            cause = f"The last worker with {device} is gone."
            raise UnavailableError(cause, "Try again, or start one.") from error
        finally:
            self._slots.release()
            self._queue.forget(owner)
