"""Run a batch on this machine's GPUs, several rows at once."""

import secrets
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from pathlib import Path

from warpwright.agents.models.roster import cast_roles, default_model
from warpwright.contract.errors import InputError
from warpwright.contract.ledger import FINISHED
from warpwright.contract.readings import Machine
from warpwright.contract.request import RunRequest
from warpwright.delivery.files import write_files
from warpwright.evaluator.local import LocalExecutor
from warpwright.graph.own_gpu import gpu_of, remember_gpu
from warpwright.service import runs
from warpwright.service.batch_files.reader import read_batch
from warpwright.service.batch_files.rows import BatchFile
from warpwright.service.batches.cards import Cards
from warpwright.service.batches.creation import create_batch, share_totals, with_server
from warpwright.service.batches.folder import BatchFolder
from warpwright.service.batches.order import Order
from warpwright.service.batches.summary import BatchSummary, summarise_batch
from warpwright.service.limits import RUNS_PER_GPU
from warpwright.store.batches import Batch, Batches
from warpwright.store.store import Store

TICK_SECONDS = 0.5


def run_here(
    order: Order, base_url: str | None, gpus: Sequence[int | None], jobs: int | None
) -> Generator[BatchSummary, None, None]:
    yield from run_rows(_read(order, base_url), order.name, order.folder, gpus, jobs)


def run_rows(
    file: BatchFile, name: str, folder: BatchFolder, gpus: Sequence[int | None], jobs: int | None
) -> Generator[BatchSummary, None, None]:
    """Yields the summary as it changes. Closing it early leaves the open rows resumable."""
    store = Store.open()
    batch = create_batch(store, _batch_id(store, file, folder), name, file)
    open_runs = _reopened(store, batch)

    def write_run(run_id: str, folder: Path) -> None:
        write_files(store.ledgers.get(run_id), folder)

    def save() -> BatchSummary:
        summary = summarise_batch(store, batch)
        folder.save(summary, write_run)
        return summary

    yield save()
    with ExitStack() as stack:
        stack.callback(save)
        executors = [
            stack.enter_context(LocalExecutor(gpu=gpu, blobs=store.blobs.get))
            for gpu in gpus[: len(open_runs)]
        ]
        cards = Cards(executors)
        _bind_to_gpu(store, batch, open_runs, cards.gpu)
        driving = _drive_all(store, open_runs, cards, jobs or RUNS_PER_GPU * len(gpus))
        for _ in stack.enter_context(closing(driving)):
            yield save()


def _read(order: Order, base_url: str | None) -> BatchFile:
    model = order.shared.model or default_model()
    cast_roles(RunRequest(model=model, base_url=base_url))
    shared = order.shared.model_copy(update={"model": model})
    file = share_totals(read_batch(order.files, shared), order.totals)
    return file.changed(lambda request: with_server(request, model, base_url))


def _batch_id(store: Store, file: BatchFile, folder: BatchFolder) -> str:
    """The folder's batch, if this home has it. Else an unfinished one of the same rows goes on."""
    batches = Batches(store.database)
    if (held := folder.batch_id()) and batches.find(held):
        return held
    earlier = batches.latest_with(file.content_hash())
    if earlier and any(run.status not in FINISHED for run in store.runs.page(batch=earlier.id)):
        return folder.claim(earlier.id)
    return folder.claim(secrets.token_hex(6))


def _bind_to_gpu(store: Store, batch: Batch, run_ids: Sequence[str], here: Machine | None) -> None:
    """A row may have its first turn only after the home has moved, or be edited while away."""
    if here is None:
        rows = store.runs.page(batch=batch.id)
        here = next(filter(None, (gpu_of(store, row.id) for row in rows)), None)
        run_ids = [each for each in run_ids if store.ledgers.get(each).request.model == "external"]
    for run_id in run_ids:
        remember_gpu(store, run_id, here)


def _reopened(store: Store, batch: Batch) -> list[str]:
    """The runs with work left, in order. A failed one is tried again unless its input is bad."""
    found = (store.runs.get(slot.run) for slot in batch.slots if slot.run)
    wanted = [
        run.id
        for run in found
        if run.status != "done"
        and not (run.failure and run.failure.exit_code == InputError.exit_code)
    ]
    for run_id in wanted:
        runs.reopen(store, run_id)
    return wanted


def _drive_all(
    store: Store, run_ids: Sequence[str], cards: Cards, jobs: int
) -> Generator[None, None, None]:
    stop = threading.Event()

    def drive(run_id: str) -> None:
        setup = store.ledgers.setup(run_id)
        with cards.borrow(setup.machine.device if setup else None) as executor:
            runs.drive(store, run_id, executor, stop)

    pool = ThreadPoolExecutor(jobs)
    try:
        pending = {pool.submit(drive, run_id) for run_id in run_ids}
        while pending:
            ended, pending = wait(pending, TICK_SECONDS)
            for future in ended:
                future.result()
            yield
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)
