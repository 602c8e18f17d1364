"""The end of a candidate's evaluation."""

from typing import Literal

Fault = Literal[
    "compile-error",
    "error",
    "crash",
    "timeout",
    "interface",
    "wrong-structure",
    "wrong-values",
    "missing-gradient",
    "unwritten-output",
    "stale-output",
    "out-of-bounds",
    "input-changed",
    "lazy-tensor",
    "unfinished-work",
    "tampering",
    "library-call",
    "no-kernel",
    "atomics",
    "nondeterministic",
    "memory-cap",
    "unverified",
]


class Refusal(BaseException):
    """Raised inside a candidate's own frames too, where `except Exception` must not swallow it."""

    def __init__(self, fault: Fault, reason: str) -> None:
        super().__init__(reason)
        self.fault: Fault = fault
        self.reason = reason
