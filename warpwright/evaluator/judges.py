"""The owner's hold on a judge, and the judges that wait for another job on their task.

A new judge spends a second or more on a GPU context and on loading the reference's kernels. One
that has only ever run the same task can be trusted with the next job too.
"""

import threading
from dataclasses import dataclass

from warpwright.evaluator.processes.channel import Channel
from warpwright.evaluator.processes.host import Assignment, Child, Host

_MAX_IDLE = 4
_IDLE_SECONDS = 60.0
"""An idle judge keeps its context, which is half a gigabyte of the GPU's memory."""


@dataclass(frozen=True, eq=False)
class Judge:
    assignment: Assignment
    keeper: Channel
    host: Host
    child: Child

    def suits(self, wanted: Assignment) -> bool:
        """Whether it may touch the same things, and was forked with all that the job needs."""
        loaded = self.assignment.compilers
        same = wanted.model_copy(update={"compilers": loaded}) == self.assignment
        return same and {*wanted.compilers} <= {*loaded}

    def close(self) -> None:
        """Its keeper then ends it, and all that it started."""
        self.child.channel.close()
        self.keeper.close()


class IdleJudges:
    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._timers: dict[Judge, threading.Timer] = {}
        self._closed = False

    def take(self, wanted: Assignment) -> Judge | None:
        with self._guard:
            for judge in reversed(self._timers):
                has_ended = judge.child.channel.ready()
                if judge.suits(wanted) and not has_ended:
                    self._timers.pop(judge).cancel()
                    return judge
        return None

    def put(self, judge: Judge) -> None:
        timer = threading.Timer(_IDLE_SECONDS, self._dismiss, [judge])
        timer.daemon = True
        with self._guard:
            self._timers[judge] = timer
            timer.start()
            surplus = list(self._timers)[: None if self._closed else -_MAX_IDLE]
        for oldest in surplus:
            self._dismiss(oldest)

    def close(self) -> None:
        with self._guard:
            self._closed, idle = True, list(self._timers)
        for judge in idle:
            self._dismiss(judge)

    def _dismiss(self, judge: Judge) -> None:
        with self._guard:
            if timer := self._timers.pop(judge, None):
                timer.cancel()
                judge.close()
