"""CUDA's streams and events where there is no GPU. Work runs at once; who waited for it is kept."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any, NoReturn

import torch

from warpwright.evaluator.refusal import Refusal

SIDE_STREAM = "work was left on a side stream that the caller's stream does not wait for."


class _Stream:
    cuda_stream = 0

    def __init__(self, *_: object, **__: object) -> None:
        self.follows: set[object] = set()
        """A token for each stretch of work on a side stream that this one is ordered after."""

    def __enter__(self) -> None:
        _entered.append(self)
        if self is not _caller:
            self.follows.add(token := object())
            _begun.add(token)

    def __exit__(self, *_: object) -> None:
        _entered.pop()

    def wait_stream(self, other: "_Stream | _Event") -> None:
        self.follows |= other.follows

    wait_event = wait_stream

    def record_event(self, event: "_Event | None" = None) -> "_Event":
        event = event or _Event()
        event.record(self)
        return event

    def synchronize(self) -> None:
        _caller.wait_stream(self)


class _Event:
    def __init__(self, *_: object, **__: object) -> None:
        self.follows: set[object] = set()
        self._moment = 0.0

    def record(self, stream: _Stream | None = None) -> None:
        self.follows, self._moment = {*(stream or _entered[-1]).follows}, time.perf_counter()

    def wait(self, stream: _Stream | None = None) -> None:
        (stream or _entered[-1]).wait_event(self)

    def synchronize(self) -> None:
        self.wait(_caller)

    def elapsed_time(self, end: "_Event") -> float:
        return (end._moment - self._moment) * 1e3


_caller = _Stream()
_entered = [_caller]
_begun: set[object] = set()


def stand_in_for_streams() -> None:
    answers: dict[str, Any] = {
        "Stream": _Stream,
        "Event": _Event,
        "stream": _on,
        "current_stream": lambda *_, **__: _entered[-1],
        "default_stream": lambda *_, **__: _caller,
        "synchronize": lambda *_, **__: _begun.clear(),
        "is_current_stream_capturing": lambda: False,
        "_sleep": lambda _: None,
        "CUDAGraph": _cannot_capture,
    }
    vars(torch.cuda).update(answers)
    vars(torch.cuda.nvtx).update(range_push=lambda _: 0, range_pop=lambda: 0, mark=lambda _: None)
    torch.Tensor.record_stream = lambda *_: None  # type: ignore[method-assign]


def require_joined() -> None:
    """Of the call that has just returned."""
    unjoined = _begun - _caller.follows
    _begun.clear()
    if unjoined:
        raise Refusal("unfinished-work", f"Its result is not ready when it returns: {SIDE_STREAM}")


@contextlib.contextmanager
def _on(stream: _Stream | None) -> Iterator[None]:
    with stream or contextlib.nullcontext():
        yield


def _cannot_capture(*_: object, **__: object) -> NoReturn:
    raise Refusal("unverified", "Without a GPU, a CUDA graph cannot be run. Check it on a GPU.")
