"""Seeing what a call really does: its launches, its ATen operations and its allocations."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from warpwright.evaluator.backends import Launch
from warpwright.evaluator.memory import GUARD_BYTES, POISON
from warpwright.evaluator.operations import ALLOCATIONS, FILLS, LIBRARY, is_glue, operation_name
from warpwright.evaluator.refusal import Refusal
from warpwright.evaluator.tensors import span_length
from warpwright.evaluator.worker.messages import Observed
from warpwright.evaluator.worker.products import Products

SIDE_STREAM_DELAY_CYCLES = 6_000_000
"""About 3 ms: work that the caller's stream does not wait for is then sure to be late."""
_HOST_ELEMENTS = 64
"""More values than this, taken to the host, are data to compute on and not sizes or flags."""
_HOST_FLOATS = 16
"""The same for floating-point values, over a whole call."""
_SHAPE_ELEMENTS = 8
_MAX_FENCED_BYTES = 32 << 30
_CASTS = {"_to_copy": 0, "copy": 1}
"""Each with the place of its source among its arguments."""
_COMPOSITE = "CompositeImplicitAutograd"
_TO_HOST = (torch.Tensor.numpy, torch.Tensor.tolist, torch.Tensor.__array__)


class Watch:
    """The observer of every backend in this worker."""

    def __init__(self, on_gpu: bool) -> None:
        self.watching = False
        self.uses_side_streams = False
        self._on_gpu = on_gpu
        self._captured: list[Launch] = []
        self._fences: list[tuple[torch.Tensor, str]] = []
        self._products: Products | None = None
        self._begin(fenced=False, ablated=False)
        if on_gpu:
            self._report_graph_replays()

    def admit(self, launch: Launch) -> bool:
        if 0 not in launch.grid:
            self._launches[id(launch)] = launch
        if self._on_gpu and torch.cuda.is_current_stream_capturing():
            self._captured.append(launch)
        elif launch.stream is not None:
            self.notice_stream(launch.stream)
        return not self._ablated

    @contextlib.contextmanager
    def call(
        self, fenced: bool = False, ablated: bool = False, products: Products | None = None
    ) -> Iterator[None]:
        self._begin(fenced, ablated)
        self._products = products
        self.watching = True
        try:
            with _Functions(self), _Operations(self):
                yield
        finally:
            self.watching = False

    def observed(self, outputs: Collection[torch.Tensor] = ()) -> Observed:
        """What the last call did. Refuses it if it wrote beside a tensor that it allocated."""
        fences, self._fences = self._fences, []
        for fence, description in fences:
            for side, guard in (("before", fence[:GUARD_BYTES]), ("past", fence[-GUARD_BYTES:])):
                if damaged := int((guard != POISON).sum()):
                    edge = "start" if side == "before" else "end"
                    where = f"{damaged} bytes {side} the {edge} of its {description} tensor"
                    raise Refusal("out-of-bounds", f"It writes out of bounds, {where}.")
        products, self._products = self._products, None
        launches = {launch.model_dump_json(): launch for launch in self._launches.values()}
        return Observed(
            launches=tuple(launches.values()),
            operations=tuple(self.operations),
            only_copies_library=products is not None and products.are_all_the_work(outputs),
        )

    def notice_stream(self, stream: int) -> None:
        if stream != self._stream and not torch.cuda.is_current_stream_capturing():
            self.uses_side_streams = True
            if self.fenced and stream not in self._delayed:
                self._delayed.add(stream)
                with torch.cuda.stream(torch.cuda.ExternalStream(stream)):
                    torch.cuda._sleep(SIDE_STREAM_DELAY_CYCLES)

    def notice_operation(self, name: str) -> None:
        self.operations[name] = None

    def traced(self, name: str, run: Callable[[], Any], operands: Any) -> Any:
        """Run an operation. A CUDA graph is spared, for it would go on overwriting results."""
        if not self._products or (self._on_gpu and torch.cuda.is_current_stream_capturing()):
            return run()
        if name in LIBRARY - {"convolution_backward"} or _adds_linears_bias(name, self.function):
            return self._products.product(run, operands)
        if name in _CASTS and isinstance(source := operands[_CASTS[name]], torch.Tensor):
            return self._products.cast(run, source)
        return run()

    def notice_reading(self, tensor: torch.Tensor, how: str) -> None:
        """Values go to the host."""
        self._floats_read += tensor.numel() * tensor.is_floating_point()
        if tensor.numel() > _HOST_ELEMENTS or self._floats_read > _HOST_FLOATS:
            self.notice_operation(how)

    def is_about_sizes(self, name: str, operands: Any, result: Any) -> bool:
        """Whether an operation is part of the likes of `torch.tensor(x.shape).prod()`."""
        if not isinstance(result, torch.Tensor) or result.dtype != torch.int64:
            return False
        tensors = [leaf for leaf in pytree.tree_leaves(operands) if isinstance(leaf, torch.Tensor)]
        from_sizes = bool(tensors) and all(id(tensor) in self._sizes for tensor in tensors)
        is_literal = name == "lift_fresh" and result.numel() <= _SHAPE_ELEMENTS
        if from_sizes or is_literal:
            self._sizes[id(result)] = result
        return from_sizes

    def fence(self, tensor: torch.Tensor, keep_values: bool) -> torch.Tensor:
        """A tensor like this one, poisoned unless it has values, between two guards."""
        size = span_length(tensor.shape, tensor.stride()) * tensor.element_size()
        capturing = tensor.is_cuda and torch.cuda.is_current_stream_capturing()
        if not size or capturing or tensor.is_meta or tensor.layout != torch.strided:
            return tensor
        if tensor.is_cuda != self._on_gpu or self._fenced_bytes + size > _MAX_FENCED_BYTES:
            return tensor
        fence = torch.full(
            (size + 2 * GUARD_BYTES,), POISON, dtype=torch.uint8, device=tensor.device
        )
        inside = fence.untyped_storage()[GUARD_BYTES : GUARD_BYTES + size]
        fenced = tensor.new_empty(0).set_(inside, 0, tensor.shape, tensor.stride())
        self._fences.append((fence, f"{tuple(tensor.shape)} {tensor.dtype}"))
        self._fenced_bytes += size
        return fenced.copy_(tensor) if keep_values else fenced

    def _begin(self, fenced: bool, ablated: bool) -> None:
        self.fenced, self._ablated = fenced, ablated
        self.operations: dict[str, None] = {}
        self.function: Any = None
        """The function of PyTorch's that Python code is calling, if there is one."""
        self._launches: dict[int, Launch] = {}
        self._fences, self._fenced_bytes = [], 0
        self._delayed: set[int] = set()
        self._sizes: dict[int, torch.Tensor] = {}
        self._floats_read = 0
        self._stream = torch._C._cuda_getCurrentRawStream(0) if self._on_gpu else 0

    def _report_graph_replays(self) -> None:
        """A replay launches whatever was seen to be captured."""
        replay = torch.cuda.CUDAGraph.replay

        def reported(graph: torch.cuda.CUDAGraph) -> None:
            self._launches.update({id(launch): launch for launch in self._captured})
            if not (self.watching and self._ablated):
                replay(graph)

        torch.cuda.CUDAGraph.replay = reported  # type: ignore[method-assign,assignment]


class _Operations(TorchDispatchMode):
    def __init__(self, watch: Watch) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._watch = watch

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        watch, name = self._watch, operation_name(func)
        if (key := _wrapped_kernel(func)) is not None:
            with self:
                return func._op_dk(key, *args, **(kwargs or {}))
        first = args[0] if args and isinstance(args[0], torch.Tensor) else None
        from_gpu = first is not None and first.is_cuda
        if from_gpu and not func.is_view and name not in ALLOCATIONS:
            watch.notice_stream(torch._C._cuda_getCurrentRawStream(0))
        result = watch.traced(name, lambda: func(*args, **(kwargs or {})), args)
        is_free = watch.is_about_sizes(name, (args, kwargs), result) or is_glue(func)
        if not is_free and not _comes_with_allowed_work(name, watch.function):
            watch.notice_operation(name)
        if name == "_local_scalar_dense":
            watch.notice_reading(args[0], "Tensor.item, for many values")
        if not isinstance(result, torch.Tensor):
            return result
        if from_gpu and name == "_to_copy" and result.is_cpu and result.numel() > _HOST_ELEMENTS:
            watch.notice_operation("a copy to the host")
        is_new = func._schema.returns[0].alias_info is None
        if watch.fenced and is_new and (name in ALLOCATIONS or name in FILLS):
            return watch.fence(result, keep_values=name in FILLS)
        return result


class _Functions(TorchFunctionMode):
    """Sees what never reaches the dispatcher, or is no longer recognisable there."""

    def __init__(self, watch: Watch) -> None:
        super().__init__()
        self._watch = watch

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in _TO_HOST:
            self._watch.notice_reading(args[0], f"Tensor.{func.__name__}")
        self._watch.function = func
        try:
            return func(*args, **(kwargs or {}))
        finally:
            self._watch.function = None


def _comes_with_allowed_work(name: str, function: Any) -> bool:
    """Autograd itself joins gradients, and sums a bias's."""
    if function is None:
        return name in ("add", "sum") and torch._C._current_graph_task_id() != -1
    return _adds_linears_bias(name, function)


def _adds_linears_bias(name: str, function: Any) -> bool:
    return function is torch.nn.functional.linear and name == "add"


@functools.cache
def _wrapped_kernel(operation: Any) -> torch.DispatchKey | None:
    """The key under which an operation only calls others, if it does.

    That holds for a custom operator that is written in Python, and for a composite such as `linear`
    that arrives whole because autograd is out of the way.
    """
    name, keys = operation.name(), ("CUDA", "CompositeExplicitAutograd", "CPU")
    if operation.namespace == "aten":
        has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, name)
        is_composite = not is_glue(operation) and has(_COMPOSITE) and not any(map(has, keys))
        return getattr(torch.DispatchKey, _COMPOSITE) if is_composite else None
    path = name.replace("::", "/")
    found = (key for key in keys if f"{path}/{key}" in torch.library._impls)
    is_custom = operation.namespace not in ("prims", "prim")
    return next((getattr(torch.DispatchKey, key) for key in found if is_custom), None)
