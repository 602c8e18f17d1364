"""A worker: one GPU, serving the queue of its model. It needs the database and nothing else."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

from dbos import DBOS, DBOSPortableJSONSerializer
from dbos import error as dbos_errors
from pydantic import TypeAdapter

from warpwright.contract.errors import CancelledError, WarpwrightError
from warpwright.contract.record import Record
from warpwright.evaluator.outcome import Failure, Outcome
from warpwright.evaluator.protocol import AnyJob, Executor, Job, MachineJob
from warpwright.service.fleet import queue
from warpwright.service.fleet.lease import every, lease, new_member_id
from warpwright.store.database import Database
from warpwright.store.fleet import Members

SLOTS = 2
"""Jobs at once: one can compile while the other is timed. The card's lock orders the timings."""
POLL_SECONDS = 0.1
WATCH_SECONDS = 0.25

log = logging.getLogger(__name__)
_JOB: TypeAdapter[AnyJob] = TypeAdapter(AnyJob)


class Worker:
    """DBOS is a singleton, so a process has at most one."""

    def __init__(self, database: Database, executor: Executor, lease_seconds: float) -> None:
        self.id = new_member_id()
        self._database = database
        self._members = Members(database)
        self._executor = executor
        self._lease_seconds = lease_seconds
        self._active: dict[threading.Event, str] = {}

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Take jobs during the block. Those still open at its end go to other workers."""
        machine = self._executor.run(MachineJob())
        device = queue.device_of(machine)
        url = queue.prepare_database(self._database)
        with lease(self._members, self.id, self._lease_seconds, machine):
            self._launch(url, device)
            log.info("Worker %s serves: %s", self.id, device)
            try:
                with (
                    every(WATCH_SECONDS, self._stop_unwanted_jobs),
                    every(self._lease_seconds / 5, self._take_over_lost_jobs),
                ):
                    yield
            finally:
                DBOS.destroy(destroy_registry=True)
                for cancel in list(self._active):
                    cancel.set()

    def _launch(self, url: str, device: str) -> None:
        DBOS(
            config={
                "name": queue.APPLICATION,
                "application_version": queue.VERSION,
                "executor_id": self.id,
                "system_database_url": url,
                "sys_db_pool_size": 2 * SLOTS + 2,
                "serializer": DBOSPortableJSONSerializer(),
                "run_migrations": False,
                "log_level": "ERROR",
            }
        )

        @DBOS.workflow(name=queue.WORKFLOW, max_recovery_attempts=queue.MAX_LOST_WORKERS)
        def job(text: str) -> str:
            return self._do(str(DBOS.workflow_id), text).model_dump_json()

        logging.getLogger("dbos").addFilter(_is_a_fault)
        DBOS.listen_queues([device])
        DBOS.launch()
        DBOS.register_queue(device, worker_concurrency=SLOTS, polling_interval_sec=POLL_SECONDS)

    def _do(self, job_id: str, text: str) -> Outcome:
        cancel = threading.Event()
        self._active[cancel] = job_id
        try:
            result = self._executor.run(cast(Job[Record], _JOB.validate_json(text)), cancel)
            return Outcome(result=result.model_dump_json())
        except CancelledError:
            return Outcome()
        except WarpwrightError as error:
            return Outcome(failure=Failure.of(error))
        except Exception:
            log.exception("The job %s failed", job_id)
            raise
        finally:
            del self._active[cancel]

    def _stop_unwanted_jobs(self) -> None:
        """Free the GPU of jobs that were cancelled, or given to another while we were silent."""
        active = dict(self._active)
        holders = _holders() if active else {}
        for cancel, job_id in active.items():
            if holders.get(job_id) != self.id:
                cancel.set()

    def _take_over_lost_jobs(self) -> None:
        lost = set(_holders().values()) - self._members.workers().keys() - {self.id}
        for worker in lost:
            log.warning("Worker %s is lost; its jobs go back on the queue", worker)
            DBOS.recover_workflows([worker])


def _is_a_fault(record: logging.LogRecord) -> bool:
    """DBOS logs a traceback for each job that is cancelled under way."""
    error = record.exc_info and record.exc_info[1]
    return not isinstance(error, dbos_errors.DBOSAwaitedWorkflowCancelledError)


def _holders() -> dict[str, str]:
    """The worker that holds each running job."""
    jobs = DBOS.list_workflows(status="PENDING", load_input=False, load_output=False)
    return {job.workflow_id: str(job.executor_id) for job in jobs}
