"""The `Executor` whose jobs are done by whichever worker has the right GPU."""

import random
import threading
from collections.abc import Iterable

from warpwright.contract.readings import Description, Machine
from warpwright.evaluator.protocol import Job, Result
from warpwright.service.fleet.queue import JobQueue, device_of
from warpwright.service.tensor_limit import check_described


class QueuedExecutor:
    """Sends all of one owner's jobs to one model of GPU.

    A job times a candidate together with its rival, so both are always on the same card.
    """

    def __init__(self, queue: JobQueue, owner: str, device: str, max_tensor_bytes: int) -> None:
        self._queue = queue
        self._owner = owner
        self._device = device
        self._max_tensor_bytes = max_tensor_bytes

    def run(self, job: Job[Result], cancel: threading.Event | None = None) -> Result:
        result = self._queue.run(job, self._owner, self._device, cancel or threading.Event())
        if isinstance(result, Description):
            check_described(result, self._max_tensor_bytes)
        return result


def choose_device(workers: Iterable[Machine], target: str | None) -> str:
    """A model of GPU that fits the target if any does, drawn in proportion to its cards."""
    machines = list(workers)
    fitting = [machine for machine in machines if target and machine.target == target]
    timed = [machine for machine in machines if machine.device]
    return device_of(random.choice(fitting or timed or machines))
