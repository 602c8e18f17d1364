"""The card as NVML sees it: clocks, throttling, other processes and energy."""

import contextlib
import os
import statistics
import threading
import time
from collections.abc import Iterator

import pynvml

from warpwright.contract.errors import UnavailableError
from warpwright.contract.readings import Conditions

_THROTTLES = {
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x20: "thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
}
_ENERGY_POLL_SECONDS = 0.002


class Card:
    """What NVML cannot tell is left out."""

    def __init__(self) -> None:
        self._handle = None
        self._clocks: list[tuple[int, int]] = []
        self._throttles = 0
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            self._handle = pynvml.nvmlDeviceGetHandleByUUID(os.environ["CUDA_VISIBLE_DEVICES"])

    def sample(self) -> None:
        """Call straight after a timed window."""
        if self._handle is None:
            return
        with contextlib.suppress(pynvml.NVMLError):
            cores = pynvml.nvmlDeviceGetClockInfo(self._handle, pynvml.NVML_CLOCK_SM)
            memory = pynvml.nvmlDeviceGetClockInfo(self._handle, pynvml.NVML_CLOCK_MEM)
            self._clocks.append((cores, memory))
            self._throttles |= pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(self._handle)

    def free_bytes(self) -> int:
        if self._handle is not None:
            with contextlib.suppress(pynvml.NVMLError):
                return int(pynvml.nvmlDeviceGetMemoryInfo(self._handle).free)
        return 0

    def conditions(self, own_processes: int) -> Conditions:
        cores, memory = (
            sorted(self._clocks)[len(self._clocks) // 2] if self._clocks else (None, None)
        )
        others = 0
        if self._handle is not None:
            with contextlib.suppress(pynvml.NVMLError):
                others = len(pynvml.nvmlDeviceGetComputeRunningProcesses(self._handle))
        return Conditions(
            sm_mhz=cores,
            memory_mhz=memory,
            throttled=tuple(name for bit, name in _THROTTLES.items() if self._throttles & bit),
            other_processes=max(others - own_processes, 0),
        )

    @contextlib.contextmanager
    def metering(self) -> Iterator["Meter"]:
        meter, done = Meter(), threading.Event()
        meter.note(self._joules())

        def poll() -> None:
            while not done.wait(_ENERGY_POLL_SECONDS):
                meter.note(self._joules())

        thread = threading.Thread(target=poll)
        thread.start()
        try:
            yield meter
        finally:
            done.set()
            thread.join()

    def _joules(self) -> float:
        try:
            return float(pynvml.nvmlDeviceGetTotalEnergyConsumption(self._handle)) / 1000
        except pynvml.NVMLError as error:
            cause = f"This GPU's energy counter cannot be read ({error})."
            raise UnavailableError(cause, "Choose another objective.") from error


class Meter:
    """The energy counter moves about ten times a second, so power is read between its ticks."""

    def __init__(self) -> None:
        self._ticks: list[tuple[float, float]] = []

    def note(self, joules: float) -> None:
        if not self._ticks or joules != self._ticks[-1][1]:
            self._ticks.append((time.perf_counter(), joules))

    def watts(self, start: float, end: float) -> float | None:
        """The slope through all the ticks between two moments; any one of them is seen late."""
        inside = [tick for tick in self._ticks[1:] if start <= tick[0] <= end]
        if len(inside) < 2:
            return None
        moments, joules = zip(*inside, strict=True)
        return statistics.linear_regression(moments, joules).slope
