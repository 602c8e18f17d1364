"""This machine's GPUs, shared among the rows of a batch."""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from warpwright.evaluator.protocol import Executor, MachineJob


class Cards:
    """Lends the least busy executor. A run that has begun stays on its model of GPU."""

    def __init__(self, executors: Sequence[Executor]) -> None:
        machines = {executor: executor.run(MachineJob()) for executor in executors}
        self.gpu = next((machine for machine in machines.values() if machine.device), None)
        self._devices = {executor: machine.device for executor, machine in machines.items()}
        self._load: Counter[Executor] = Counter()
        self._guard = threading.Lock()

    @contextmanager
    def borrow(self, device: str | None) -> Iterator[Executor]:
        alike = [executor for executor, name in self._devices.items() if name == device]
        with self._guard:
            chosen = min(alike or self._devices, key=self._load.__getitem__)
            self._load[chosen] += 1
        try:
            yield chosen
        finally:
            with self._guard:
                self._load[chosen] -= 1
