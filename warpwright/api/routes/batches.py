"""`/v1/batches`: many runs from a list or from files."""

import base64
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Response
from pydantic import Field, SkipValidation

from warpwright.api.routes.common import (
    After,
    Id,
    IdempotencyKey,
    Limit,
    Page,
    Service,
    with_default_model,
)
from warpwright.api.wording import reworded
from warpwright.contract.errors import InputError
from warpwright.contract.ledger import Status
from warpwright.contract.record import Record
from warpwright.service.batch_files.entries import Entry
from warpwright.service.batch_files.files import Upload
from warpwright.service.batch_files.reader import read_batch, read_entries
from warpwright.service.batches.creation import Totals, share_totals
from warpwright.service.batches.summary import BatchSummary, batch_status, summarise_batch, to_csv
from warpwright.service.submission import PRINTABLE, Options, Submission, Word
from warpwright.store.batches import Batches
from warpwright.store.census import count_runs

router = APIRouter(prefix="/v1/batches", tags=["batches"])

FileName = Annotated[str, Field(max_length=1000, pattern=PRINTABLE)]


class BatchSubmission(Options, Totals):
    """`runs`, `files` or both. The other fields apply to each row that does not set its own."""

    name: Word = ""
    runs: list[SkipValidation[Submission | str]] = Field(
        default=[], description="Rows, checked one by one. A string is a request in words."
    )
    files: dict[FileName, str] = Field(
        default={},
        description="Base64 contents by path: the files of tasks, and at most one batch file.",
    )


class BatchHeading(Record):
    id: str
    name: str
    created_at: datetime
    status: Status
    rows: int


class CsvResponse(Response):
    media_type = "text/csv"


@router.post("", status_code=202)
def start_batch(
    body: BatchSubmission,
    front: Service,
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> BatchSummary:
    """A row that cannot run fails alone, and is named by its line (in `runs`, its position)."""
    sent = {name: _decoded(name, text) for name, text in body.files.items()}
    files = Upload(sent, front.store.blobs.put)
    shared, most = with_default_model(body, front), front.settings.max_batch_rows
    if body.runs:
        entries = (Entry(line, row) for line, row in enumerate(body.runs, start=1))
        file = read_entries(entries, files, shared, most)
    else:
        file = read_batch(files, shared, most)
    name = body.name or (not body.runs and files.listing()) or f"Batch of {len(file.rows)}"
    batch = front.submit_batch(name, share_totals(file, body), idempotency_key)
    response.headers["Location"] = f"/v1/batches/{batch.id}"
    return reworded(summarise_batch(front.store, batch))


@router.get("")
def list_batches(front: Service, limit: Limit = 50, after: After = None) -> Page[BatchHeading]:
    database = front.store.database
    headings = [
        BatchHeading(
            id=batch.id,
            name=batch.name,
            created_at=batch.created_at,
            status=batch_status(count_runs(database, batch.id)),
            rows=len(batch.slots),
        )
        for batch in Batches(database).page(limit + 1, after)
    ]
    return Page[BatchHeading].of(headings, limit)


@router.get("/{id}")
def get_batch(id: Id, front: Service) -> BatchSummary:
    return reworded(summarise_batch(front.store, Batches(front.store.database).get(id)))


@router.get("/{id}/csv", response_class=CsvResponse)
def get_batch_csv(id: Id, front: Service) -> Response:
    headers = {"Content-Disposition": 'attachment; filename="summary.csv"'}
    return CsvResponse(to_csv(get_batch(id, front)), headers=headers)


@router.post("/{id}/cancel")
def cancel_batch(id: Id, front: Service) -> BatchSummary:
    """Cancel the rows that have not ended."""
    front.cancel_batch(Batches(front.store.database).get(id))
    return get_batch(id, front)


def _decoded(name: str, text: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError as error:
        raise InputError(f"files: {name} is not in base64.", "Encode each file's bytes.") from error
