"""The claims on the GPU that a keeper holds for its children, and the clock that they stop."""

import time
from collections.abc import Iterator

from warpwright.evaluator.processes.channel import Channel
from warpwright.evaluator.processes.cores import crowding
from warpwright.evaluator.processes.host import Assignment, Lock, Reserve
from warpwright.evaluator.processes.lock import POLL_SECONDS, Claim, Room, Turn

_ROOM_POLL_SECONDS = 0.03


class Claims:
    """Each line to the keeper has one room and one turn at most."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._rooms: dict[Channel, Room] = {}
        self._turns: dict[Channel, Turn] = {}
        self._seconds, self._counted = 0.0, time.monotonic()

    @property
    def poll_seconds(self) -> float | None:
        """How soon to try again for those who wait, if any do."""
        if not all(turn.granted for turn in self._turns.values()):
            return POLL_SECONDS
        return None if all(room.granted for room in self._rooms.values()) else _ROOM_POLL_SECONDS

    def clock(self) -> float:
        """Seconds so far, less those spent waiting for other jobs to leave the GPU or the cores."""
        now = time.monotonic()
        passed, self._counted = now - self._counted, now
        if self._assignment.gpu_lock is None or any(t.granted for t in self._turns.values()):
            self._seconds += passed
        elif self.poll_seconds is None:
            self._seconds += passed / crowding()
        return self._seconds

    def ask(self, line: Channel, request: Lock | Reserve) -> None:
        """In place of what the line had."""
        self.end_turn(line)
        if isinstance(request, Lock):
            self._turns[line] = Turn(self._assignment.gpu_lock, request.shared, request.purpose)
        else:
            self.close(self._rooms.pop(line, None))
            self._rooms[line] = Room(self._assignment.gpu_lock, request.share)

    def grant(self) -> Iterator[Channel]:
        """The lines whose wait is over."""
        self.clock()
        yield from (line for line, r in self._rooms.items() if not r.granted and r.attempt())
        for line, turn in self._turns.items():
            if turn.granted:
                continue
            if turn.kind == "shared" and self._may_be_joined():
                turn.join()
            if turn.granted or turn.attempt():
                yield line

    def _may_be_joined(self) -> bool:
        """Whoever has room is a judge, whose workers load within its turn even if that is alone."""
        return any(
            turn.granted and (turn.kind == "shared" or line in self._rooms)
            for line, turn in self._turns.items()
        )

    def end_turn(self, line: Channel) -> None:
        self.clock()
        self.close(self._turns.pop(line, None))

    def withdraw(self, line: Channel) -> list[Claim]:
        """The line's claims, which hold until they are closed."""
        self.clock()
        claims = (self._turns.pop(line, None), self._rooms.pop(line, None))
        return [claim for claim in claims if claim]

    def close(self, claim: Claim | None) -> None:
        if claim is not None:
            claim.close()
            if log := self._assignment.lock_log:
                claim.logged(self._assignment.name).append_to(log)
