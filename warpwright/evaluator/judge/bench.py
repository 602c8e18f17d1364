"""Where judge and workers meet: inputs go into shared memory, and results are read back from it.

    | parameters | frame 0: inputs, results | frame 1: inputs, results | ...

Every byte that is not a value is poison. Each call has a frame to itself, so each is judged.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch

from warpwright.contract.candidate import Point
from warpwright.evaluator.judge.contestant import Contestant
from warpwright.evaluator.judge.trials import Trial, lay_out
from warpwright.evaluator.memory import GUARD_BYTES, POISON, SharedMemory
from warpwright.evaluator.processes.host import Host
from warpwright.evaluator.refusal import Refusal
from warpwright.evaluator.tensors import Tensors, span_of
from warpwright.evaluator.worker.messages import Attach, Call, Fill, Reply, Style

_MAX_FRAMES = 8
_FRAMES_BYTES = 9 << 28
_TWO_FRAMES_BYTES = 10 << 30
_HEADROOM_FRAMES, _HEADROOM_SHARE = 1.5, 1 / 8
_WORD = 8
_FINGERPRINT_WORDS = 64


@dataclass(frozen=True)
class Answer:
    """A worker's reply to some calls, and how long the judge waited for it."""

    reply: Reply
    started: float
    seconds: float


def frames_for(frame_bytes: int) -> int:
    fewest = 2 if 2 * frame_bytes <= _TWO_FRAMES_BYTES else 1
    return max(min(_FRAMES_BYTES // max(frame_bytes, 1), _MAX_FRAMES), fewest)


class Bench:
    def __init__(self, device: torch.device, host: Host) -> None:
        self._device, self._host = device, host
        self._memory: SharedMemory | None = None
        self._attached: WeakKeyDictionary[Contestant, int] = WeakKeyDictionary()
        self._loaded: WeakKeyDictionary[Contestant, int] = WeakKeyDictionary()
        self._trial: Trial | None = None
        self._memories = self.trials = 0

    @property
    def trial(self) -> Trial:
        assert self._trial is not None
        return self._trial

    @property
    def memory(self) -> SharedMemory:
        assert self._memory is not None
        return self._memory

    def clear(self) -> None:
        """Let go of the trial, so that the next one can have its memory."""
        self._trial = None

    def close(self) -> None:
        self.clear()
        if self._memory:
            self._memory.close()
            self._memory = None

    def rehearse(self) -> None:
        """Go through the motions of a call, with no worker."""
        self._fill(range(self.frames))
        self.require_inputs_intact(range(self.frames))
        self.fingerprints(range(self.frames))

    def set(self, trial: Trial) -> None:
        self._trial, self.trials = trial, self.trials + 1
        self._state, self._start = lay_out(trial.values.state)
        self._inputs, self._inputs_end = lay_out(trial.inputs)
        hollow = {
            spec.name: torch.empty(spec.shape, dtype=getattr(torch, spec.dtype), device="meta")
            for spec in trial.expectation.specs
        }
        self._results, self._size = lay_out(hollow, self._inputs_end)
        self._scene = trial.source.scene(trial.values.arguments, self._inputs)
        self.frames = frames_for(self._size)
        self._reserve(self._start + self.frames * self._size + GUARD_BYTES)
        if self.frames == 1 and self.trials // 2 % 2:  # so that it too meets new addresses
            self._start += GUARD_BYTES
        if self._device.type == "cuda":
            free, total = torch.cuda.mem_get_info()
            if free < max(_HEADROOM_FRAMES * self._size, _HEADROOM_SHARE * total):
                torch.cuda.empty_cache()  # the workers need what the truth was computed in
        for slot in self._state:
            self._bytes_at(slot.offset, slot.size).copy_(_bytes(trial.values.state[slot.name]))
        self._filled = frozenset[int]()

    def call(
        self,
        contestant: Contestant,
        style: Style,
        frames: Sequence[int],
        watched: bool,
        point: Point | None = None,
        lead_in: int = 0,
        core: int | None = None,
        fill: Fill = "random",
    ) -> Answer:
        if self._attached.get(contestant) != self._memories:
            contestant.ask(Attach(size=self.memory.size), [self.memory.descriptor])
            self._attached[contestant] = self._memories
        request = Call(
            scene=self._scene,
            style=style,
            watched=watched,
            state=self._state,
            load_state=self._loaded.get(contestant) != self.trials or style == "traced",
            structure=self.trial.expectation.structure,
            results=self._results,
            frames=tuple(self._start + frame * self._size for frame in frames),
            point=point,
            lead_in=lead_in,
            core=core,
            fill=fill,
        )
        self._fill(frames)
        self._host.give_way()
        started = time.perf_counter()
        reply = contestant.ask(request)
        answer = Answer(reply, started, time.perf_counter() - started)
        self._loaded[contestant] = self.trials
        if style != "traced":  # whose results cannot be judged
            contestant.count_calls(self._scene, len(frames))
        return answer

    def results(self, frame: int) -> Tensors:
        base = self._start + frame * self._size
        return {slot.name: self.memory.tensor(slot, base) for slot in self._results}

    def fingerprints(self, frames: Sequence[int]) -> list[tuple[int, ...]]:
        """Equal for equal results, so that only the first of them needs the ruler."""
        words = self._block(frames)[:, self._inputs_end :].view(torch.int64)
        sums = words.unflatten(1, (-1, _FINGERPRINT_WORDS)).sum(1)
        return [tuple(row) for row in sums.tolist()]

    def require_inputs_intact(self, frames: Sequence[int]) -> None:
        """The inputs that the reference leaves alone, and the guards around all of them."""
        block, inputs = self._block(frames), self.trial.inputs
        changing = {slot.name for slot in self._results}
        findings: list[tuple[Refusal, torch.Tensor]] = []
        for slot in self._inputs:
            end = slot.offset + slot.size
            if slot.name not in changing:
                reason = f"It changes its input {slot.name}, which the reference leaves alone."
                differs = _differ(block[:, slot.offset : end], _bytes(inputs[slot.name]))
                findings.append((Refusal("input-changed", reason), differs))
            guards = torch.cat(
                (
                    block[:, slot.offset - GUARD_BYTES : slot.offset],
                    block[:, end : end + GUARD_BYTES],
                )
            )
            reason = f"It writes out of bounds, beside its input {slot.name}."
            findings.append((Refusal("out-of-bounds", reason), (guards != POISON).any()))
        flags = torch.stack([flag for _, flag in findings]).tolist() if findings else []
        for (refusal, _), found in zip(findings, flags, strict=True):
            if found:
                raise refusal
        if not changing & inputs.keys():
            self._filled |= {*frames}

    def chore_seconds(self, frames: Sequence[int]) -> float:
        """What a worker's own copying and poisoning of these results should take."""
        results = self._block(frames)[:, self._inputs_end :]
        self._synchronize()
        started = time.perf_counter()
        for frame in results:
            frame.copy_(frame.clone())
        self._synchronize()
        return time.perf_counter() - started

    def _fill(self, frames: Sequence[int]) -> None:
        """Inputs that were checked since the last call on them are still right."""
        block = self._block(frames)
        if self._filled.issuperset(frames):
            block[:, self._inputs_end :].view(torch.int64).fill_(-1)
        else:
            block.view(torch.int64).fill_(-1)
            for slot in self._inputs:
                values = _bytes(self.trial.inputs[slot.name])
                for frame in block:
                    frame[slot.offset : slot.offset + slot.size].copy_(values)
        self._filled -= {*frames}
        self._synchronize()

    def _block(self, frames: Sequence[int]) -> torch.Tensor:
        """Consecutive frames as the rows of a matrix of bytes."""
        start = self._start + frames[0] * self._size
        return self._bytes_at(start, len(frames) * self._size).view(len(frames), self._size)

    def _bytes_at(self, offset: int, size: int) -> torch.Tensor:
        return self._all[offset : offset + size]

    def _reserve(self, size: int) -> None:
        if self._memory is None or self._memory.size < size:
            if self._memory:
                self._memory.close()
                self._memory = None
            if self._device.type == "cuda":
                torch.cuda.empty_cache()
            self._memory = SharedMemory.create(size, self._device)
            self._memories += 1
            self._all = self._memory.as_bytes()

    def _synchronize(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize()


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    return span_of(tensor).view(torch.uint8)


def _differ(rows: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    if values.numel() % _WORD == 0 and values.storage_offset() % _WORD == 0 and values.numel():
        rows, values = rows.view(torch.int64), values.view(torch.int64)
    return (rows != values).any()
