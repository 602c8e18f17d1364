"""What the service does for a client: accept work, pass on messages, and say no in time."""

import secrets
from dataclasses import dataclass
from functools import cached_property

from warpwright.agents.models import external
from warpwright.contract.ledger import FINISHED, Message, Run
from warpwright.contract.record import Record, digest
from warpwright.contract.request import RunRequest
from warpwright.service import runs
from warpwright.service.batch_files.rows import BatchFile
from warpwright.service.batches.creation import ID_LENGTH, create_batch, with_server
from warpwright.service.fleet.checker import Checker
from warpwright.service.fleet.queue import JobQueue
from warpwright.service.limits import ConflictError, QueueFullError, ServiceSettings
from warpwright.service.steering import send_message
from warpwright.service.tensor_limit import check_spelled
from warpwright.store.batches import Batch, Batches
from warpwright.store.census import count_runs, marks
from warpwright.store.fleet import Members, ServedRuns
from warpwright.store.store import Store


class Reply(Record):
    """What became of a message."""

    run: Run
    """The run to watch next: the same one, or the follow-up that the message started."""
    message: Message | None = None
    """As the run recorded it. `None` for an answer or a new wording."""
    effect: str
    changes: tuple[str, ...] = ()
    needs_confirmation: bool = False


@dataclass(frozen=True)
class Front:
    store: Store
    queue: JobQueue
    settings: ServiceSettings
    model: str = "none"
    """For requests that name none."""
    base_url: str | None = None
    """The operator's server for `model`'s provider. No request can name one."""

    @cached_property
    def checker(self) -> Checker:
        return Checker(Members(self.store.database), self.queue, self.settings.max_tensor_bytes)

    def submit(self, request: RunRequest, key: str | None) -> Run:
        request, run_id = self._admitted(request), _new_id("run", key)
        if not (key and self._exists(run_id)):
            self._make_room(1)
        run = runs.create(self.store, request, run_id=run_id)
        if key and self.store.ledgers.get(run_id).request != request:
            raise _key_reused()
        ServedRuns(self.store.database).add([run_id])
        return run

    def submit_batch(self, name: str, file: BatchFile, key: str | None) -> Batch:
        file, batch_id = file.changed(self._admitted), _new_id("batch", key)
        batch = Batches(self.store.database).find(batch_id)
        if batch is None:
            self._make_room(len(file.rows))
            batch = create_batch(self.store, batch_id, name, file)
        elif batch.fingerprint != file.content_hash():
            raise _key_reused()
        ServedRuns(self.store.database).add(
            [run.id for run in self.store.runs.page(batch=batch_id)]
        )
        return batch

    def cancel_batch(self, batch: Batch) -> None:
        """Newest first, so that a slot that comes free finds no queued run to start."""
        for run in self.store.runs.page(batch=batch.id):
            if run.status not in FINISHED:
                runs.cancel(self.store, run.id)

    def resume(self, run_id: str) -> Run:
        self.store.runs.get(run_id)
        self._make_room(1)
        ServedRuns(self.store.database).add([run_id])
        runs.reopen(self.store, run_id)
        return self.store.runs.get(run_id)

    def message(self, run_id: str, text: str, confirm: bool) -> Reply:
        """Answer the run's open question if it has one; else steer it, or follow it up.

        A run that failed before it had a contract has nothing to follow, and is asked anew.
        """
        served = ServedRuns(self.store.database)
        if questions := self.store.calls.questions(run_id):
            external.answer(self.store, questions[0], text)
            served.add([run_id])
            return Reply(run=self.store.runs.get(run_id), effect="The answer is taken.")
        self._make_room(1)
        ledger = self.store.ledgers.get(run_id)
        if ledger.run.status == "failed" and ledger.setup is None:
            reworded = ledger.request.model_copy(update={"request": text})
            run = runs.create(self.store, self._admitted(reworded), parent=run_id)
            served.add([run.id])
            return Reply(run=run, effect=f"Run {run.id} starts again from these words.")
        receipt = send_message(self.store, run_id, text, confirm=confirm)
        if receipt.follow_up:
            served.add([receipt.follow_up.id])
        return Reply(
            run=receipt.follow_up or self.store.runs.get(run_id),
            message=receipt.message,
            effect=receipt.effect,
            changes=receipt.changes,
            needs_confirmation=receipt.needs_confirmation,
        )

    def _admitted(self, request: RunRequest) -> RunRequest:
        check_spelled(request, self.settings.max_tensor_bytes)
        return with_server(request, self.model, self.base_url)

    def _exists(self, run_id: str) -> bool:
        return bool(marks(self.store.database, [run_id]))

    def _make_room(self, wanted: int) -> None:
        queued, limit = count_runs(self.store.database)["queued"], self.settings.max_queued_runs
        if queued + wanted > limit:
            raise QueueFullError(
                f"{queued} runs are queued, and {wanted} more would pass the limit of {limit}.",
                "Try again later, or raise WARPWRIGHT_MAX_QUEUED_RUNS.",
            )


def _new_id(kind: str, key: str | None) -> str:
    """An idempotency key decides the id, so a repeated request meets its own first result."""
    return digest(f"{kind}:{key or secrets.token_hex()}")[:ID_LENGTH]


def _key_reused() -> ConflictError:
    return ConflictError("This Idempotency-Key was used for another request.", "Send a new key.")
