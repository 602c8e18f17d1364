"""Making the calls that a judge asks for, and handing their results over."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils import _pytree as pytree

from warpwright.evaluator.memory import POISON, SharedMemory, Slot
from warpwright.evaluator.refusal import Refusal
from warpwright.evaluator.task import without_cuda
from warpwright.evaluator.tensors import (
    STATE_PREFIX,
    Tensors,
    clone_arguments,
    dtype_name,
    named_outputs,
    same_bits,
    span_of,
    structure_of,
)
from warpwright.evaluator.worker.absent_streams import SIDE_STREAM, require_joined
from warpwright.evaluator.worker.integrity import Integrity
from warpwright.evaluator.worker.messages import Call, Observed, Reply
from warpwright.evaluator.worker.models import Instance
from warpwright.evaluator.worker.products import Products, overwrite
from warpwright.evaluator.worker.scenes import unpickled
from warpwright.evaluator.worker.stopwatch import FLUSH_BYTES, Stopwatch
from warpwright.evaluator.worker.watch import SIDE_STREAM_DELAY_CYCLES, Watch

_Returned = tuple[Any, Tensors | None]
"""A result, and its tensors if they had to be taken out at once."""
_PLAIN = {torch.Tensor}


class Caller:
    def __init__(self, device: torch.device, watch: Watch, integrity: Integrity) -> None:
        self._device, self._watch, self._integrity = device, watch, integrity
        self._stopwatch = Stopwatch() if device.type == "cuda" else None
        self._handed_out: set[StorageWeakRef] = set()

    def warm_up(self) -> None:
        """Load the GPU code of these chores now, rather than while others wait for the GPU."""
        assert self._stopwatch is not None
        with self._watch.call(fenced=True):
            values = self._stopwatch.on_device(lambda: torch.zeros(8, device=self._device))
        self._watch.observed()
        same_bits(values, values.clone())
        self._finish()

    def serve(self, request: Call, instance: Instance, memory: SharedMemory) -> Reply:
        frames = [_Frame(request, memory, base) for base in request.frames]
        if self._stopwatch:
            self._stopwatch.begin(request.core)
            torch.cuda.reset_peak_memory_stats()
        # The host's time is that of a loop of calls, with no chores in between to cool its caches.
        in_a_row = request.style == "host" and not request.changes_state
        observed: list[Observed] = []
        with torch.no_grad():
            if request.style == "traced":
                for slot in request.state:
                    overwrite(span_of(memory.tensor(slot)), request.fill)
                for tensor in frames[0].inputs.values():
                    overwrite(span_of(tensor), request.fill)
            if request.load_state:
                _load_state(instance, request.state, memory)
            for group in [frames] if in_a_row else [[frame] for frame in frames]:
                if request.changes_state:
                    _load_state(instance, request.state, memory)
                observed += self._make_calls(request, instance, group, memory)
            self._finish()
            if request.style == "guarded":
                _require_state_unchanged(instance, request, memory)
        reply = Reply(observed=tuple(observed))
        return self._with_readings(reply, request) if self._stopwatch else reply

    def _make_calls(
        self, request: Call, instance: Instance, frames: Sequence["_Frame"], memory: SharedMemory
    ) -> list[Observed]:
        """Watched calls come one at a time."""
        fenced = request.style in ("guarded", "ablated", "traced")
        watched = request.watched and (fenced or request.style == "device")
        products = None
        if request.style == "traced":
            given = (*frames[0].inputs.values(), *instance.state_like(request.state).values())
            products = Products(given, request.fill)
        if fenced and self._watch.uses_side_streams:
            frames[0].withhold_inputs()
        calls = [self._prepare(instance, frame) for frame in frames]
        if request.lead_in:
            _lead_in(request, instance, frames[0], memory)
        ablated = request.style == "ablated"
        with self._watch.call(fenced, ablated, products) if watched else _UNWATCHED:
            results = [self._timed(request, call) for call in calls]
        require_joined()
        if request.watched:
            self._integrity.require_no_threads()
        else:
            self._integrity.forget_threads()
        observed = []
        for frame, (result, unpacked) in zip(frames, results, strict=True):
            outputs = named_outputs(result) if unpacked is None else unpacked
            _require_like_reference(result, outputs, request, self._device)
            state = instance.state_like(request.state) if request.changes_state else {}
            frame.collect(outputs | {STATE_PREFIX + name: value for name, value in state.items()})
            if fenced:
                self._finish()
                frame.require_finished(outputs)
            if watched:
                observed.append(self._watch.observed(outputs.values()))
            self._take_ownership(outputs, instance.state_like(request.state), memory)
        return observed

    def _prepare(self, instance: Instance, frame: "_Frame") -> Callable[[], _Returned]:
        model, arguments = instance.call, frame.arguments

        def call() -> _Returned:
            result = model(*arguments)
            items = result if type(result) is tuple else (result,)
            # Any other container could put work off until it is opened, so that is timed too.
            is_plain = {*map(type, items)} <= _PLAIN
            return result, None if is_plain else named_outputs(result)

        return call

    def _timed(self, request: Call, call: Callable[[], _Returned]) -> _Returned:
        if self._stopwatch is None:
            with without_cuda(self._device):
                return call()
        if request.style == "device":
            return self._stopwatch.on_device(call)
        if request.style == "host":
            return self._stopwatch.on_host(call)
        return self._stopwatch.on_wall(call) if request.style == "wall" else call()

    def _finish(self) -> None:
        if self._device.type == "cuda":
            torch._C._cuda_synchronize()

    def _take_ownership(self, outputs: Tensors, state: Tensors, memory: SharedMemory) -> None:
        """Poison what was returned, as its owner may: the allocator will hand it out again."""
        held = {tensor.data_ptr() for tensor in state.values()}
        owned = [
            tensor
            for tensor in outputs.values()
            if tensor.numel()
            and not memory.holds(tensor)
            and tensor.untyped_storage().data_ptr() not in held
        ]
        storages = {StorageWeakRef(tensor.untyped_storage()) for tensor in owned}
        if storages & self._handed_out:
            reason = "It returns the same buffer again, overwriting an earlier call's result."
            raise Refusal("stale-output", f"{reason} Allocate each call's outputs anew.")
        self._handed_out = storages | {ref for ref in self._handed_out if not ref.expired()}
        for tensor in owned:
            span_of(tensor).view(torch.uint8).fill_(POISON)

    def _with_readings(self, reply: Reply, request: Call) -> Reply:
        assert self._stopwatch is not None
        state_bytes = sum(slot.size for slot in request.state)
        return Reply(
            observed=reply.observed,
            microseconds=self._stopwatch.microseconds(),
            peak_bytes=max(torch.cuda.max_memory_allocated() - FLUSH_BYTES - state_bytes, 0),
        )


_UNWATCHED = contextlib.nullcontext()


class _Frame:
    """One call's arguments, and the places for its results."""

    def __init__(self, request: Call, memory: SharedMemory, base: int) -> None:
        self.inputs: Tensors = {}
        self._slots: list[Slot] = []

        def place(slot: Slot) -> torch.Tensor:
            self._slots.append(slot)
            self.inputs[slot.name] = memory.tensor(slot, base)
            return self.inputs[slot.name]

        self.arguments = pytree.tree_map_only(Slot, place, unpickled(request.scene.arguments))
        self._results = {slot.name: memory.tensor(slot, base) for slot in request.results}
        self.is_overwritten = bool(self.inputs.keys() & self._results.keys())

    def withhold_inputs(self) -> None:
        """The inputs arrive late, on the caller's stream: another stream has to wait for it."""
        spans = [span_of(tensor) for tensor in self.inputs.values()]
        saved = [span.clone() for span in spans]
        for span in spans:
            span.zero_()
        torch._C._cuda_synchronize()
        torch.cuda._sleep(SIDE_STREAM_DELAY_CYCLES)
        for span, values in zip(spans, saved, strict=True):
            span.copy_(values)

    def collect(self, values: Tensors) -> None:
        """Copy the results on the caller's stream, as its next operation would read them."""
        for slot in self._slots:
            given = self.inputs[slot.name]
            if slot.name not in self._results and (given.shape, given.stride()) != (
                slot.shape,
                slot.strides,
            ):
                reason = f"It reshapes its input {slot.name}, which the reference leaves alone."
                raise Refusal("input-changed", reason)
        values = self.inputs | values
        for name, place in self._results.items():
            if name not in values:
                raise Refusal("interface", f"ModelNew lacks {name}, which the reference updates.")
            place.copy_(values[name])

    def require_finished(self, outputs: Tensors) -> None:
        for name, output in outputs.items():
            if output.is_cuda and not same_bits(output, self._results[name]):
                reason = f"Its {name} changed after forward had returned: {SIDE_STREAM}"
                raise Refusal("unfinished-work", reason)


def _lead_in(request: Call, instance: Instance, frame: _Frame, memory: SharedMemory) -> None:
    """These calls leave no trace in what the judged ones are given."""
    arguments = clone_arguments(frame.arguments) if frame.is_overwritten else frame.arguments
    for _ in range(request.lead_in):
        instance.call(*arguments)
    if request.changes_state:
        _load_state(instance, request.state, memory)


def _load_state(instance: Instance, slots: Sequence[Slot], memory: SharedMemory) -> None:
    state = instance.state_like(slots)
    for slot in slots:
        if slot.name in state:
            state[slot.name].copy_(memory.tensor(slot))
    model = instance.model
    if any(module._load_state_dict_post_hooks for module in model.modules()):
        model.load_state_dict(model.state_dict())  # what it derives from its weights must follow


def _require_state_unchanged(instance: Instance, request: Call, memory: SharedMemory) -> None:
    state, changing = instance.state_like(request.state), {slot.name for slot in request.results}
    for slot in request.state:
        if slot.name in state and STATE_PREFIX + slot.name not in changing:
            own = state[slot.name].detach()
            if not same_bits(own, memory.tensor(slot).to(own.dtype)):
                reason = f"It changes its parameter {slot.name}, which the reference leaves alone."
                raise Refusal("input-changed", reason)


def _require_like_reference(
    result: Any, outputs: Tensors, request: Call, device: torch.device
) -> None:
    for name, output in outputs.items():
        if type(output) not in (torch.Tensor, torch.nn.Parameter) or output.is_neg():
            raise Refusal(
                "lazy-tensor",
                f"Its {name} is a {type(output).__name__}, a lazy tensor or subclass that can put "
                "its work off until it is used. Return a plain torch.Tensor, already computed.",
            )
    if (structure := structure_of(result)) != request.structure:
        reason = f"It returns {structure}, and the reference {request.structure}."
        raise Refusal("wrong-structure", reason)
    for slot in request.results:
        if slot.name not in outputs:
            continue
        output = outputs[slot.name]
        for aspect, found, wanted in (
            ("shape", tuple(output.shape), slot.shape),
            ("layout", output.layout, torch.strided),
            ("dtype", dtype_name(output.dtype), slot.dtype),
            ("device", output.device.type if output.dim() else device.type, device.type),
        ):
            if found != wanted:
                reason = f"Its {slot.name} has {aspect} {found}, and the reference's {wanted}."
                raise Refusal("wrong-structure", reason)
