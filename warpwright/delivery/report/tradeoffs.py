"""What a user gives up, or should know, in taking the delivered kernel."""

from collections.abc import Iterator

from warpwright.delivery.result import RunResult, ShapeResult
from warpwright.delivery.wording import INCUMBENTS, duration, size

_NOTICEABLE = 1.1


def tradeoffs(result: RunResult) -> list[str]:
    found = [sentence for shape in result.shapes for sentence in _of_shape(shape)]
    return list(dict.fromkeys([*found, *_of_kernel(result), *result.notes]))


def _of_shape(shape: ShapeResult) -> Iterator[str]:
    at = "" if shape.cell == "default" else f" at {shape.cell}"
    if shape.fallback:
        yield f"kernel.py calls {INCUMBENTS[shape.fallback]}{at}. {shape.reason}".strip()
    for name, reason in shape.missing_incumbents.items():
        yield f"There is no figure for {INCUMBENTS[name]}{at}: {reason}"
    if shape.timing is None:
        return
    ours = shape.timing
    if ours.host_bound and ours.host_us:
        host, device = duration(ours.host_us.value), duration(ours.device_us.value)
        yield (
            f"The host takes {host} to make the call{at}, and the device {device} to run it. "
            "CUDA graphs would hide the difference."
        )
    yield from (f"The timing{at} is flagged: {flag}" for flag in ours.flags)
    if shape.best_incumbent is None or shape.fallback:
        return
    theirs, rival = shape.incumbents[shape.best_incumbent], INCUMBENTS[shape.best_incumbent]
    if ours.peak_bytes and theirs.peak_bytes and ours.peak_bytes > _NOTICEABLE * theirs.peak_bytes:
        yield (
            f"It needs {size(ours.peak_bytes)}{at}, where {rival} needs {size(theirs.peak_bytes)}."
        )
    if ours.joules and theirs.joules and ours.joules.value > _NOTICEABLE * theirs.joules.value > 0:
        yield f"It uses {ours.joules.value / theirs.joules.value:.2f}x the energy of {rival}{at}."
    if ours.device_us.value > _NOTICEABLE * theirs.device_us.value > 0:
        yield (
            f"It takes {ours.device_us.value / theirs.device_us.value:.2f}x the device time of "
            f"{rival}{at}."
        )


def _of_kernel(result: RunResult) -> Iterator[str]:
    delivered = {shape.candidate for shape in result.shapes}
    used = {trial.direction for trial in result.trials if trial.number in delivered}
    for direction in result.directions:
        if direction.id in used and direction.risk != "none":
            degree = "differs" if direction.risk == "high" else "differs slightly"
            yield f"Rounding {degree} from the reference's, so results are not equal bit for bit."
    for kernel in result.resources:
        if kernel.spill_bytes:
            yield (
                f"{kernel.name} spills {size(kernel.spill_bytes)} of registers on {kernel.target}."
            )
        if kernel.atomics:
            yield f"{kernel.name} uses atomics, so its last bits may differ from call to call."
    if result.verdict and result.verdict.library_calls:
        yield f"Part of the work is left to libraries: {', '.join(result.verdict.library_calls)}."
    if result.contract and result.contract.tolerance.tf32 == "all":
        yield "TF32 is allowed, for the reference and the kernel alike."
    if used and not (result.verdict and result.verdict.covers_gradients):
        yield "Only the forward pass was optimised and checked."
    if result.conditions and result.conditions.throttled:
        yield (
            f"The card was throttled while it was timed: {', '.join(result.conditions.throttled)}."
        )
    if result.conditions and result.conditions.other_processes:
        yield (
            f"Other processes ({result.conditions.other_processes}) used the card while it was "
            "timed."
        )
