"""What a home folder holds, read as the product reads it."""

from warpwright.contract.record import digest
from warpwright.seeds_db.library import Library
from warpwright.seeds_db.records import Lesson, Seed
from warpwright.service.batches.summary import summarise_batch
from warpwright.store.batches import Batches


def contents(store):
    library, batches = Library(store.database), Batches(store.database).page(100)
    return {
        "runs": {run.id: run_contents(store, run.id) for run in store.runs.page()},
        "batches": {b.id: [row.status for row in summarise_batch(store, b).rows] for b in batches},
        "seeds": sorted(digest(seed.source) for seed in library.all(Seed)),
        "lessons": len(library.all(Lesson)),
    }


def run_contents(store, run_id):
    ledger = store.ledgers.get(run_id)
    attachments = ledger.request.reference.attachments if ledger.request.reference else {}
    return {
        "status": ledger.run.status,
        "contract": ledger.setup and ledger.setup.contract.hash,
        "kernel": ledger.outcome and digest(ledger.outcome.source),
        "speedup": ledger.run.speedup,
        "kept": [candidate.kept for candidate in ledger.candidates],
        "diagnoses": len(ledger.diagnoses),
        "messages": [message.text for message in ledger.messages],
        "events": len(store.events.after(run_id)),
        "calls": [call.key for call in store.calls.all(run_id)],
        "tokens": ledger.spend.tokens,
        "questions": [question.key for question in store.calls.questions(run_id)],
        "attachments": {name: store.blobs.get(blob).decode() for name, blob in attachments.items()},
    }
