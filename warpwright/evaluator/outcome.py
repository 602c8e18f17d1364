"""What the owner sends to a judge, and what comes back."""

from typing import Literal, Self

from pydantic import Field

from warpwright.contract import errors
from warpwright.contract.readings import Ceilings, Description
from warpwright.contract.record import Record
from warpwright.evaluator.protocol import AnyJob, Job


class CeilingsJob(Job[Ceilings]):
    """An executor's own job, done once for all its baselines."""

    kind: Literal["ceilings"] = "ceilings"
    result = Ceilings


class Order(Record):
    job: AnyJob | CeilingsJob = Field(discriminator="kind")
    description: Description | None = None
    """Of the job's contract, for the jobs that judge or time something."""


class Failure(Record):
    kind: str
    cause: str
    mend: str

    @classmethod
    def of(cls, error: errors.WarpwrightError) -> Self:
        known = (base for base in type(error).__mro__ if base.__module__ == errors.__name__)
        return cls(kind=next(known).__name__, cause=error.cause, mend=error.mend)

    def error(self) -> errors.WarpwrightError:
        kind = getattr(errors, self.kind, None)
        if not (isinstance(kind, type) and issubclass(kind, errors.WarpwrightError)):
            kind = errors.WarpwrightError
        return kind(self.cause, self.mend)


class Outcome(Record):
    result: str | None = None
    """The job's result as JSON."""
    failure: Failure | None = None
