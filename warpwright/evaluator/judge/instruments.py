"""Running a kernel file under an outside tool, such as compute-sanitizer or a profiler.

Such a tool must start the process that it watches, so this one cannot be a warm fork: a confined
child starts a fresh interpreter under the tool, and holds it back until the GPU is ours.
"""

import contextlib
import re
from collections.abc import Sequence

from warpwright.contract.contract import Contract
from warpwright.contract.shapes import Cell
from warpwright.evaluator.judge.contestant import cache_of
from warpwright.evaluator.judge.session import Session
from warpwright.evaluator.processes.channel import ChannelClosedError
from warpwright.evaluator.processes.host import Host
from warpwright.evaluator.refusal import Refusal
from warpwright.evaluator.toolkit import find_tool
from warpwright.evaluator.worker.messages import Program
from warpwright.evaluator.worker.standalone import Instrumented, Signal, Standalone

_ENTRY = "warpwright.evaluator.worker.standalone:supervise"
_LOADING_SECONDS, _SANITIZER_SECONDS = 90.0, 20.0
_SANITIZED_ELEMENTS = 1 << 26
_SANITIZER_FLAGS = ("--tool", "memcheck", "--report-api-errors", "no", "--print-limit", "1")
_FINDING = re.compile(r"=+ ((?:Invalid|Misaligned|Out-of-range)[^\n]*)\n=+\s+(at [^\n]*)")


class _Run:
    def __init__(self, host: Host, order: Standalone, seconds: float) -> None:
        self._seconds = seconds
        self._failure: Instrumented | None = None
        self._child = host.spawn(
            _ENTRY, cache=cache_of(order.program), instrumented=True, patient=True
        )
        self._child.channel.send(order)

    def await_loading(self) -> None:
        self._await_signal(_LOADING_SECONDS)

    def proceed(self) -> None:
        """Until its kernels have run. The tool's own ending needs no GPU."""
        with contextlib.suppress(ChannelClosedError):
            self._child.channel.send(Signal())
        self._await_signal(self._seconds)

    def result(self) -> Instrumented:
        if self._failure is None:
            try:
                return self._child.channel.receive(Instrumented, self._seconds)
            except (TimeoutError, ChannelClosedError) as error:
                return self._end(error, self._seconds)
        return self._failure

    def _await_signal(self, seconds: float) -> None:
        if self._failure is None:
            try:
                self._child.channel.receive(Signal, seconds)
            except (TimeoutError, ChannelClosedError) as error:
                self._failure = self._end(error, seconds)

    def _end(self, error: Exception, seconds: float) -> Instrumented:
        output = self._child.stop(grace=1.0).output
        late = f"It did not end within {seconds:g} s."
        return Instrumented(status=None, output=late if isinstance(error, TimeoutError) else output)


def run_under(
    host: Host,
    prefix: Sequence[str],
    contract: Contract,
    cell: Cell,
    source: str,
    language: str,
    seconds: float,
) -> Instrumented:
    """Warm a file up, then make one call between `cudaProfilerStart` and `cudaProfilerStop`."""
    program = Program(source=source, language=language)
    order = Standalone(prefix=tuple(prefix), contract=contract, cell=cell, program=program)
    run = _Run(host, order, seconds)
    run.await_loading()
    host.keep_gpu("profiler")
    run.proceed()
    return run.result()


class Sanitizer:
    """compute-sanitizer's memcheck on one small cell. It loads while the candidate is judged."""

    def __init__(self, session: Session, program: Program, cells: Sequence[Cell]) -> None:
        self._session, self._program = session, program
        self._run: _Run | None = None
        self._tool = find_tool("compute-sanitizer")
        self._skipped = "it is not installed" if self._tool is None else "the file has no kernel"
        if self._tool is None or not cells:
            return
        self._cell = cells[-1]
        is_large = session.elements(self._cell) > _SANITIZED_ELEMENTS
        self._is_shrunk = is_large and not program.has_fallbacks
        self._run = self._start(session.small_cell(self._cell) if self._is_shrunk else self._cell)

    def conclude(self) -> str | None:
        """Why the check could not be run, if it could not. Refuses what it finds at fault."""
        if self._run is None:
            return f"compute-sanitizer: {self._skipped}"
        result = self._finish(self._run)
        if self._is_shrunk and not _is_clean(result):
            whole = self._finish(self._start(self._cell))
            # Without ranges, a kernel need not serve sizes of our making.
            excused = _is_clean(whole) and not self._session.contract.ranges
            result = whole if excused or not _FINDING.search(result.output) else result
        if finding := _FINDING.search(result.output):
            what = f"{finding[1]} {finding[2]}"
            raise Refusal(
                "out-of-bounds", f"At {self._cell.label}, compute-sanitizer finds: {what}."
            )
        if _is_clean(result):
            return None
        said = [line.strip("= ") for line in result.output.splitlines() if line.strip("= ")]
        return f"compute-sanitizer: it could not run ({'; '.join(said[-3:])[:300]})"

    def _start(self, cell: Cell) -> _Run:
        order = Standalone(
            prefix=(str(self._tool), *_SANITIZER_FLAGS),
            contract=self._session.contract,
            cell=cell,
            program=self._program,
            exact_memory=True,
        )
        return _Run(self._session.host, order, _SANITIZER_SECONDS)

    def _finish(self, run: _Run) -> Instrumented:
        run.await_loading()
        with self._session.host.gpu("sanitizer", shared=True):
            run.proceed()
        return run.result()


def _is_clean(result: Instrumented) -> bool:
    return result.status == 0 and "ERROR SUMMARY: 0 errors" in result.output
