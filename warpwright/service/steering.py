"""A user's message to a run, during it or after it.

Advice reaches the model in its next prompt. A contract is frozen, so a message that would change
it asks first; once confirmed, a new run follows the old one up from its best kernel.
"""

from warpwright.agents.vocabulary import read_options
from warpwright.contract.contract import Constraints
from warpwright.contract.errors import InputError
from warpwright.contract.ledger import FINISHED, Ledger, Message, Run
from warpwright.contract.record import Record, digest
from warpwright.contract.request import RunRequest
from warpwright.contract.shapes import Cell
from warpwright.graph.own_gpu import gpu_of, remember_gpu
from warpwright.service import runs
from warpwright.store.store import Store

AGREEMENTS = ("yes", "y", "confirm")
REFUSALS = ("no", "n")
REPLACING = {"only", "instead"}
LONGEST_MESSAGE = 4000


class Receipt(Record):
    message: Message
    effect: str
    """What the message does, as a sentence for its sender."""
    changes: tuple[str, ...] = ()
    needs_confirmation: bool = False
    follow_up: Run | None = None
    """A new run, queued."""


def send_message(store: Store, run_id: str, text: str, confirm: bool = False) -> Receipt:
    """A change is confirmed by `confirm`, or by "yes" as the next message."""
    text = text.strip()
    if not 0 < len(text) <= LONGEST_MESSAGE:
        raise InputError(f"A message must have between 1 and {LONGEST_MESSAGE} characters.")
    ledger = store.ledgers.get(run_id)
    last = ledger.messages[-1] if ledger.messages else None
    if _word(text) in REFUSALS or (_word(text) in AGREEMENTS and not _is_confirmable(last)):
        message = store.ledgers.add_message(run_id, text, is_advice=False)
        return Receipt(message=message, effect="Nothing is changed.")
    if last and _word(text) in AGREEMENTS:
        text, confirm = last.text, True
    before = _as_request(ledger)
    after = _amended(ledger, before, text)
    changes, finished = _changes(before, after), ledger.run.status in FINISHED
    repeated = last if last and last.text == text else None
    message = repeated or store.ledgers.add_message(run_id, text, is_advice=not changes)
    if changes and not confirm:
        effect = f"This needs a new run and baseline: {'; '.join(changes)}. Say yes to start it."
        return Receipt(message=message, effect=effect, changes=changes, needs_confirmation=True)
    if not changes and ledger.request.model == "none":
        effect = "The message changes nothing in the contract, and the run has no model to read it."
        return Receipt(message=message, effect=effect)
    if not changes and not finished:
        return Receipt(message=message, effect="The model will see this in its next prompt.")
    follow_up = _follow_up(store, store.ledgers.get(run_id), after, message)
    if not finished:
        runs.cancel(store, run_id)
    effect = f"Run {follow_up.id} follows this one up."
    return Receipt(message=message, effect=effect, changes=changes, follow_up=follow_up)


def _word(text: str) -> str:
    return text.lower().rstrip(".!")


def _is_confirmable(message: Message | None) -> bool:
    return message is not None and _word(message.text) not in (*AGREEMENTS, *REFUSALS)


def _follow_up(store: Store, ledger: Ledger, request: RunRequest, message: Message) -> Run:
    """Its id comes from the message, so saying yes twice starts one run."""
    run_id = digest(f"{ledger.run.id} {message.number}")[:12]
    run = runs.create(store, request, run_id=run_id, parent=ledger.run.id)
    if request.model == "external":  # its home may be away from the GPU just now
        remember_gpu(store, run_id, gpu_of(store, ledger.run.id))
    if not store.ledgers.get(run_id).messages:
        for earlier in (m for m in ledger.messages if m.is_advice or m.number == message.number):
            store.ledgers.add_message(run_id, earlier.text)
    return run


def _as_request(ledger: Ledger) -> RunRequest:
    """The run's terms as they were frozen, so that its words are not read a second time."""
    if ledger.setup is None:
        return ledger.request
    frozen = {"language": ledger.setup.language, "budget": ledger.setup.budget}
    terms = dict(ledger.setup.contract) | frozen | {"name": ledger.run.name, "request": ""}
    return ledger.request.model_copy(update=terms)


def _amended(ledger: Ledger, request: RunRequest, text: str) -> RunRequest:
    constants = ledger.setup.description.constants if ledger.setup else {}
    wanted = read_options(text, constants)
    first = request.cells[0].overrides if request.cells else {}

    def sizes(cell: Cell) -> tuple[object, ...]:
        return tuple(sorted((constants | cell.overrides).items()))

    added = [Cell(overrides=first | cell.overrides) for cell in wanted.cells]
    replaces = added and REPLACING & set(text.lower().split())
    cells: dict[object, Cell] = {}
    for cell in [*(() if replaces else request.cells), *added]:
        cells.setdefault(sizes(cell), cell)
    ranges = {span.name: span for span in [*(() if replaces else request.ranges), *wanted.ranges]}
    constraints = request.constraints
    if wanted.constraints:
        stated = wanted.constraints.model_dump(exclude_defaults=True)
        constraints = (constraints or Constraints()).model_copy(update=stated)
    options = {
        name: getattr(wanted, name) or getattr(request, name)
        for name in ("objective", "tolerance", "target", "language", "backward")
    }
    return request.model_copy(
        update=options
        | {
            "cells": tuple(cells.values()),
            "ranges": tuple(ranges.values()),
            "constraints": constraints,
            "budget": wanted.budget.over(request.budget),
        }
    )


def _changes(before: RunRequest, after: RunRequest) -> tuple[str, ...]:
    changed = [name for name, value in after if value != getattr(before, name)]
    return tuple(
        f"{name.replace('cells', 'shapes')}: {_said(getattr(after, name))}" for name in changed
    )


def _said(value: object) -> str:
    if isinstance(value, tuple):
        return " and ".join(map(_said, value)) or "none"
    if isinstance(value, Cell):
        return value.label
    if isinstance(value, Record):
        return ", ".join(f"{k}={v}" for k, v in value.model_dump(exclude_defaults=True).items())
    return str(value)
