"""The life of a run: create it, drive it, cancel it, take it up again."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sqlalchemy.exc import DBAPIError

from warpwright.agents.diagnoser import RuleDiagnoser
from warpwright.agents.generator import Generator
from warpwright.agents.given import GivenKernel
from warpwright.agents.intake import require_author, with_start
from warpwright.agents.modelled.team import model_agents
from warpwright.agents.models import external
from warpwright.agents.models.roster import cast_roles
from warpwright.agents.recall import Informed, Recall
from warpwright.analysis.devices import find_device
from warpwright.contract.errors import AnswerNeeded, CancelledError, InputError, WarpwrightError
from warpwright.contract.ledger import FINISHED, Failure, Outcome, Run, Status
from warpwright.contract.request import RunRequest
from warpwright.evaluator.backends import LANGUAGES
from warpwright.evaluator.protocol import Executor
from warpwright.graph.context import RunContext, Team
from warpwright.graph.faults import logged
from warpwright.seeds_db.library import Library
from warpwright.store import locks
from warpwright.store.store import Store
from warpwright.tools.start import read_start

OPEN: tuple[Status, ...] = ("queued", "running", "waiting")
WATCH_SECONDS = 0.25


def create(
    store: Store,
    request: RunRequest,
    *,
    run_id: str | None = None,
    parent: str | None = None,
    batch: str | None = None,
) -> Run:
    """Queue a run. Raises `InputError` for what can be refused without running any code."""
    validate(request)
    return store.runs.create(request, run_id=run_id, parent=parent, batch=batch)


def validate(request: RunRequest) -> None:
    request = with_start(request, read_start(request))
    if not (request.request.strip() or request.reference):
        raise InputError(
            "There is nothing to optimise.", "Say what should be faster, or give a task file."
        )
    if request.language is not None:
        if request.language not in LANGUAGES.names():
            choices = ", ".join(LANGUAGES.names())
            raise InputError(f"There is no language {request.language!r}.", f"Choose {choices}.")
        require_author(request, request.language)
    if request.target is not None:
        find_device(request.target)
    cast_roles(request)


def drive(
    store: Store, run_id: str, executor: Executor, stop: threading.Event | None = None
) -> Run:
    """Take a run as far as it can go, from wherever it stands.

    A failure is recorded in the run, not raised. Setting `stop` leaves the run queued, to be
    driven again; a run that has ended is left alone.
    """
    with locks.attempt(store.database, _lock_name(run_id)) as held:
        if not held:
            raise WarpwrightError(
                f"The run {run_id} is already going on in another process.",
                f"`warpwright show {run_id}` tells how far it is.",
            )
        if store.runs.move(run_id, "running", only_from=OPEN):
            with _watching(store, run_id, stop or threading.Event()) as halted:
                _settle(store, run_id, executor, halted)
    return _tidied(store, run_id)


def cancel(store: Store, run_id: str) -> Run:
    """End a run, in whichever process it is driven. What it has found stays in its ledger."""
    store.runs.move(run_id, "cancelled", only_from=OPEN)
    return _tidied(store, run_id)


def reopen(store: Store, run_id: str) -> None:
    """Queue a failed or cancelled run again. It goes on from its checkpoint."""
    store.runs.move(run_id, "queued", only_from=("failed", "cancelled"))


def is_abandoned(store: Store, run: Run) -> bool:
    """Whether the process that drove this run died without a word."""
    if run.status != "running":
        return False
    with locks.attempt(store.database, _lock_name(run.id)) as free:
        return free


def delete(store: Store, run_id: str) -> None:
    """Remove a run with everything that it recorded."""
    from warpwright.graph.checkpoints import checkpoints

    if store.runs.get(run_id).status != "done":  # A finished run has dropped its checkpoints.
        with checkpoints(store.database) as saver:
            saver.delete_thread(run_id)
    store.runs.delete(run_id)


def _tidied(store: Store, run_id: str) -> Run:
    """The run as it stands. If it has ended, nobody is left answering its prompts."""
    run = store.runs.get(run_id)
    if run.status in FINISHED:
        external.withdraw(store, run_id)
    return run


def _settle(store: Store, run_id: str, executor: Executor, halted: threading.Event) -> None:
    """Advance the run, and turn however that ends into its status."""
    running: tuple[Status, ...] = ("running",)
    try:
        outcome = _advance(store, run_id, executor, halted)
    except CancelledError:
        store.runs.move(run_id, "queued", only_from=running)
    except AnswerNeeded as question:
        store.runs.move(run_id, "waiting", only_from=running, summary=str(question))
    except DBAPIError:
        raise  # The run is sound, and can go on once the database is back.
    except Exception as error:
        failure = _failure(store, run_id, error)
        store.runs.move(run_id, "failed", only_from=running, summary=failure.cause, failure=failure)
    else:
        store.runs.move(
            run_id, "done", only_from=running, summary=outcome.summary, speedup=outcome.speedup
        )


def _advance(store: Store, run_id: str, executor: Executor, halted: threading.Event) -> Outcome:
    from warpwright.graph.loop import advance  # LangGraph takes over a second to import.

    ledger = store.ledgers.get(run_id)
    library = Library(store.database)
    recall = Recall(library, store.ledgers)
    team = Team(
        authors={"user": GivenKernel(), "seed": recall, "builtin": Informed(Generator(), library)},
        diagnoser=RuleDiagnoser(),
        model=model_agents(store, run_id, ledger.request, halted),
        solved=recall.solved,
    )
    return ledger.outcome or advance(RunContext(run_id, store, executor, team, halted))


def _failure(store: Store, run_id: str, error: Exception) -> Failure:
    if isinstance(error, WarpwrightError):
        return Failure(cause=error.cause, mend=error.mend, exit_code=error.exit_code)
    cause = f"Warpwright itself failed: {logged(store, run_id, error)}"
    return Failure(cause=cause, mend="The run keeps what it has found, and can be resumed.")


@contextmanager
def _watching(store: Store, run_id: str, stop: threading.Event) -> Iterator[threading.Event]:
    """An event that is set once the caller says stop, or anyone cancels or deletes the run."""
    halted = threading.Event()

    def watch() -> None:
        while not halted.wait(WATCH_SECONDS):
            with suppress(DBAPIError):
                if stop.is_set() or not _is_running(store, run_id):
                    halted.set()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield halted
    finally:
        halted.set()
        watcher.join()


def _is_running(store: Store, run_id: str) -> bool:
    try:
        return store.runs.get(run_id).status == "running"
    except InputError:
        return False


def _lock_name(run_id: str) -> str:
    return f"run:{run_id}"
