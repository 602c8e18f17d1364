"""A run in the foreground: drive it, show its progress, survive Ctrl-C, hand over its files."""

import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

import typer

from warpwright.cli import views
from warpwright.cli.output import console, emit, show_error
from warpwright.cli.progress import Progress
from warpwright.contract.errors import AnswerNeeded, InputError, WarpwrightError
from warpwright.contract.ledger import Run
from warpwright.contract.record import Record
from warpwright.delivery.files import write_files
from warpwright.delivery.result import summarise
from warpwright.evaluator.protocol import Executor
from warpwright.service import runs
from warpwright.store.store import Store

DEFAULT_OUT = Path("out")
POLL_SECONDS = 0.1
STOP_SECONDS = 3.0
"""How long an interrupted run may take to put down its work; a model call may take longer."""


class Destination(Record):
    folder: Path


def remember_out(store: Store, run_id: str, out: Path | None) -> None:
    store.memos.put(run_id, "out", Destination(folder=(out or DEFAULT_OUT / run_id).absolute()))


def out_of(store: Store, run_id: str) -> Path:
    destination = store.memos.get(run_id, "out", Destination)
    return destination.folder if destination else DEFAULT_OUT / run_id


def require_writable(folder: Path) -> None:
    """Refuse now what would otherwise fail after all the work."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        fault = "cannot be written to" if nearest.is_dir() else "is not a folder"
        raise InputError(
            f"The results cannot go to {folder}: {nearest} {fault}.", "Name another with --out."
        )


def follow(store: Store, run_id: str, executor: Executor) -> None:
    """Drive the run in a thread, and show its events until it ends or a signal comes."""
    stop = threading.Event()
    driven: Future[Run] = Future()

    def drive() -> None:
        try:
            driven.set_result(runs.drive(store, run_id, executor, stop))
        except Exception as error:
            driven.set_exception(error)

    driver = threading.Thread(target=drive, daemon=True)
    with _stopped_by_signals(stop), Progress(store, run_id) as progress:
        driver.start()
        while driver.is_alive() and not stop.is_set():
            progress.catch_up()
            driver.join(POLL_SECONDS)
        driver.join(STOP_SECONDS)
        progress.catch_up()
    if driven.done():
        driven.result()


def finish(store: Store, run_id: str, out: Path | None, json: bool) -> None:
    """Write the files of a finished run, or say why there are none, and set the exit code."""
    ledger = store.ledgers.get(run_id)
    run = ledger.run
    if run.status == "done":
        folder = out or out_of(store, run_id)
        kept = write_files(ledger, folder)
        console(stderr=json).print(views.result(ledger), views.files(folder, kept), sep="\n")
        code = 0
    else:
        stopped = why_unfinished(run, f"Go on with: warpwright resume {run_id}")
        if run.failure:
            show_error(stopped)
        else:
            console(stderr=True).print(f"{stopped.cause}\n{stopped.mend}".strip())
        code = stopped.exit_code
    if json:
        emit(summarise(ledger))
    raise typer.Exit(code)


class Interrupted(WarpwrightError):
    exit_code = 128 + signal.SIGINT


def why_unfinished(run: Run, go_on: str) -> WarpwrightError:
    if run.failure:
        error = WarpwrightError(run.failure.cause, run.failure.mend)
        error.exit_code = run.failure.exit_code
        return error
    if run.status == "waiting":
        return AnswerNeeded(run.summary, "" if "warpwright resume" in run.summary else go_on)
    if run.status == "cancelled":
        return WarpwrightError("The run was cancelled.", go_on)
    return Interrupted("Interrupted. Every finished step is kept.", go_on)


@contextmanager
def _stopped_by_signals(stop: threading.Event) -> Iterator[None]:
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    before = [signal.signal(number, lambda *_: stop.set()) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)
