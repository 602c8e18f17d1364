"""Ledgers. An entry and its event are written together and once, so a node may safely run again."""

from collections import defaultdict

import sqlalchemy as sa

from warpwright.contract import events
from warpwright.contract.candidate import Direction
from warpwright.contract.ledger import Candidate, Diagnosis, Ledger, Message, Outcome, Setup, Survey
from warpwright.contract.record import Record
from warpwright.contract.request import RunRequest
from warpwright.store.calls import Calls
from warpwright.store.database import Database, now
from warpwright.store.events import append_event, lock_run
from warpwright.store.runs import Runs
from warpwright.store.tables import entries, phases

Entry = Setup | Survey | Direction | Candidate | Diagnosis | Outcome


class Ledgers:
    def __init__(self, database: Database, runs: Runs, calls: Calls) -> None:
        self._database = database
        self._runs = runs
        self._calls = calls

    def get(self, run_id: str) -> Ledger:
        run = self._runs.get(run_id)
        query = sa.select(entries.c.kind, entries.c.record).where(entries.c.run_id == run_id)
        timed = sa.select(phases.c.name, phases.c.seconds).where(phases.c.run_id == run_id)
        found: dict[str, list[str]] = defaultdict(list)
        with self._database.read() as connection:
            for kind, record in connection.execute(query.order_by(entries.c.position)):
                found[kind].append(record)
            phase_seconds = {row.name: row.seconds for row in connection.execute(timed)}
        return Ledger(
            run=run,
            request=RunRequest.model_validate_json(found["request"][0]),
            setup=next(map(Setup.model_validate_json, found["setup"]), None),
            survey=next(map(Survey.model_validate_json, found["survey"]), None),
            directions=tuple(map(Direction.model_validate_json, found["direction"])),
            candidates=tuple(map(Candidate.model_validate_json, found["candidate"])),
            diagnoses=tuple(map(Diagnosis.model_validate_json, found["diagnosis"])),
            messages=tuple(map(Message.model_validate_json, found["message"])),
            spend=self._calls.spend(run_id),
            phase_seconds=phase_seconds,
            outcome=next(map(Outcome.model_validate_json, found["outcome"]), None),
        )

    def setup(self, run_id: str) -> Setup | None:
        query = sa.select(entries.c.record).where(
            entries.c.run_id == run_id, entries.c.kind == "setup"
        )
        with self._database.read() as connection:
            return next(map(Setup.model_validate_json, connection.scalars(query).all()), None)

    def add(self, run_id: str, entry: Entry) -> None:
        """Record `entry`, unless the ledger already holds one in its place."""
        with self._database.write() as connection:
            self._append(connection, run_id, entry, *_place(entry))

    def add_message(self, run_id: str, text: str, is_advice: bool = True) -> Message:
        earlier = sa.select(sa.func.count()).where(
            entries.c.run_id == run_id, entries.c.kind == "message"
        )
        with self._database.write() as connection:
            lock_run(connection, run_id)
            number = connection.execute(earlier).scalar_one() + 1
            message = Message(number=number, text=text, at=now(), is_advice=is_advice)
            event = events.MessageReceived(message=message)
            self._append(connection, run_id, message, "message", str(number), event)
        return message

    def add_seconds(self, run_id: str, phase: str, seconds: float) -> None:
        insert = self._database.insert(phases).values(run_id=run_id, name=phase, seconds=seconds)
        total = {"seconds": phases.c.seconds + seconds}
        with self._database.write() as connection:
            connection.execute(
                insert.on_conflict_do_update(index_elements=phases.primary_key, set_=total)
            )

    def _append(
        self,
        connection: sa.Connection,
        run_id: str,
        entry: Record,
        kind: str,
        key: str,
        event: events.Happening | None,
    ) -> None:
        insert = self._database.insert(entries).values(
            run_id=run_id,
            kind=kind,
            key=key,
            position=lock_run(connection, run_id),
            record=entry.model_dump_json(),
        )
        added = connection.scalar(insert.on_conflict_do_nothing().returning(entries.c.kind))
        if added and event:
            append_event(connection, run_id, event)


def _place(entry: Entry) -> tuple[str, str, events.Happening | None]:
    """An entry's kind, its key among those of that kind, and the event that announces it."""
    match entry:
        case Setup():
            return "setup", "", events.ContractFrozen(setup=entry)
        case Survey():
            return "survey", "", events.BaselineMeasured(survey=entry)
        case Direction():
            return "direction", entry.id, events.DirectionProposed(direction=entry)
        case Candidate():
            return "candidate", str(entry.number), events.CandidateJudged(candidate=entry)
        case Diagnosis():
            return "diagnosis", str(entry.after), events.Diagnosed(diagnosis=entry)
        case Outcome():
            return "outcome", "", None
