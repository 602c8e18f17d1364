"""How busy the machine's CPU is at this moment."""

import contextlib
import os
from pathlib import Path

PATIENCE = 10
"""The niceness of compilers, so that whoever has the GPU does not wait for a core."""
_MOST_CROWDING = 4.0


def spare_cores() -> int:
    return max(len(os.sched_getaffinity(0)) - 1, 1)


def idle_cores() -> int:
    return min(max((os.cpu_count() or 1) - _runnable_threads(), 0), spare_cores())


def crowding() -> float:
    """How many times longer than on an idle machine a computation takes."""
    return min(max(_runnable_threads() / (os.cpu_count() or 1), 1.0), _MOST_CROWDING)


def _runnable_threads() -> int:
    with contextlib.suppress(OSError, IndexError, ValueError):
        return int(Path("/proc/loadavg").read_text("ascii").split()[3].partition("/")[0])
    return 0
