"""The user's own kernel as an author: first untouched, then with its constants open to tuning."""

from warpwright.agents.protocols import Assignment, Situation
from warpwright.contract.candidate import Direction, Draft
from warpwright.tools.start import read_start


class GivenKernel:
    def propose(self, situation: Situation) -> tuple[Direction, ...]:
        bound = situation.first_bound
        return tuple(
            Direction(
                id=direction_id,
                kind="given",
                title=draft.change or "Your kernel",
                rationale="The kernel that the run started from. Its traffic is not estimated.",
                bytes_moved=bound.min_bytes if bound else 0,
                flops=bound.flops if bound else 0,
                expected_gain=1.0,
                risk="none",
                origin="user",
            )
            for direction_id, draft in _drafts(situation).items()
        )

    def implement(self, situation: Situation, assignment: Assignment) -> Draft:
        return _drafts(situation)[assignment.direction.id]


UNTOUCHED = "yours"
"""The direction of the kernel exactly as it was given."""


def _drafts(situation: Situation) -> dict[str, Draft]:
    drafts = read_start(situation.ledger.request).drafts
    return {f"{UNTOUCHED}-{n}" if n else UNTOUCHED: draft for n, draft in enumerate(drafts)}
