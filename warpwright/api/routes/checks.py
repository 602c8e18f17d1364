"""`/v1/checks`: judge one kernel against one task."""

from fastapi import APIRouter
from pydantic import Field

from warpwright.api.routes.common import Service
from warpwright.api.wording import reworded
from warpwright.contract.contract import Libraries, Tolerance
from warpwright.contract.readings import Evaluation
from warpwright.contract.record import Record
from warpwright.service.submission import Shapes, Source, Submission, Word, source_of

router = APIRouter(prefix="/v1/checks", tags=["checks"])


class Check(Record):
    task: Source = Field(min_length=1, description="The source of a task file.")
    candidate: Source = Field(description="The source of a file that defines `ModelNew`.")
    shapes: Shapes = ()
    language: Word | None = Field(default=None, description="By default, the file tells it.")
    backward: bool = False
    target: Word | None = None
    tolerance: Tolerance | None = None
    libraries: Libraries | None = None
    timeout: float = Field(default=120, gt=0, le=600, description="Seconds for the candidate.")


class Checked(Record):
    correct: bool
    reason: str
    evaluation: Evaluation


@router.post("")
def check_kernel(body: Check, front: Service) -> Checked:
    """Answers once a worker has judged it. A wrong kernel is a 200 whose `correct` is false."""
    source = source_of("candidate", body.candidate)
    terms = body.model_dump(exclude={"candidate", "timeout"})
    request = Submission.model_validate(terms).to_request()
    evaluation = reworded(front.checker.check(request, source, body.timeout))
    verdict = evaluation.verdict
    return Checked(correct=verdict.correct, reason=verdict.reason, evaluation=evaluation)
