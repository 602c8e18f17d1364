"""Start from the user's own kernel: keep it as the first candidate, and tune outwards from it."""

from dataclasses import dataclass

from warpwright.contract.candidate import Draft
from warpwright.contract.contract import Reference, Tolerance
from warpwright.contract.errors import InputError
from warpwright.contract.request import RunRequest
from warpwright.evaluator.backends import language_of
from warpwright.tools.pinning import parse
from warpwright.tools.start.bare_cuda import BareKernel
from warpwright.tools.start.cuda_text import CudaText
from warpwright.tools.start.launch_file import MEND, read_launch_file
from warpwright.tools.start.python_file import tunable, with_model_class

AS_GIVEN = "Your kernel, as you gave it"


@dataclass(frozen=True)
class Start:
    drafts: tuple[Draft, ...] = ()
    """The user's kernel, not to be tuned; then, if it has knobs, its child that declares them."""
    reference: Reference | None = None
    tolerance: Tolerance | None = None
    """With `reference`: for a bare CUDA kernel that comes with no task, and is its own oracle."""
    notes: tuple[str, ...] = ()


def read_start(request: RunRequest) -> Start:
    """Decode `request.start_from`, without running any of it."""
    source = request.start_from
    if source is None:
        if request.launch is not None:
            raise InputError("A launch file was given without a kernel.", "Add --start-from.")
        return Start()
    if is_bare_cuda(source):
        return _from_cuda(source, request)
    if request.launch is not None:
        raise InputError("A launch file goes only with a bare CUDA kernel.", "Leave it out.")
    source = with_model_class(source)
    language = language_of(source)
    child, notes = tunable(source, language)
    original = Draft(source=source, language=language, change=AS_GIVEN)
    return Start(drafts=(original, child) if child else (original,), notes=tuple(notes))


def is_bare_cuda(source: str) -> bool:
    """Raises `InputError` for a file that is neither CUDA nor Python."""
    try:
        parse(source)
    except InputError:
        if "ModelNew" in source or not CudaText(source).has_kernels:
            raise
        return True
    return False


def _from_cuda(source: str, request: RunRequest) -> Start:
    if request.launch is None:
        cause = "A bare CUDA kernel needs its entry point, arguments and launch geometry."
        raise InputError(cause, f"Give them with --launch FILE. {MEND}")
    bare = BareKernel(CudaText(source), read_launch_file(request.launch))
    task = request.reference.source if request.reference else None
    drafts = [Draft(source=bare.candidate(task, tunable=False), language="cuda", change=AS_GIVEN)]
    notes = []
    if bare.space.size > 1:
        change = f"Tune {', '.join(bare.space.anchor)}"
        drafts.append(Draft(source=bare.candidate(task, True), language="cuda", change=change))
    else:
        notes.append("No constant of the kernel looks tunable; name some under [tune].")
    if task is not None:
        return Start(tuple(drafts), notes=tuple(notes))
    tolerance = request.tolerance or bare.tolerance
    if tolerance.rtol is None and tolerance.atol is None:
        raise InputError(
            "The original kernel has no fp64 version, so its own error cannot be the ruler.",
            "State the tolerance as rtol and atol.",
        )
    notes.append(
        "The original kernel is the reference. Results must agree with it within "
        f"rtol={tolerance.rtol or 0:g} and atol={tolerance.atol or 0:g}."
    )
    return Start(
        tuple(drafts), Reference(source=bare.oracle(), is_kernel=True), tolerance, tuple(notes)
    )
