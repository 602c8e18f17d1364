"""A run's result in one sentence, which claims no more than was checked and timed."""

from collections.abc import Sequence

from warpwright.agents.protocols import Situation
from warpwright.contract.ledger import Candidate, Choice
from warpwright.contract.readings import Evaluation
from warpwright.delivery.wording import ONLY_IN_EVAL
from warpwright.graph import standing

NONE_PASSED = "No kernel passed its checks."
MEASURES = {"energy": " in energy", "memory": " in peak memory"}


def summary(
    situation: Situation, choices: Sequence[Choice], final: Evaluation, speedup: float | None
) -> str:
    text = _claim(situation, choices, final, speedup)
    if situation.setup.contract.backward and not final.verdict.covers_gradients:
        return f"{text} This holds for the forward pass only: gradients were NOT checked."
    signatures = situation.setup.description.signatures.values()
    if situation.setup.contract.backward and not all(s.training for s in signatures):
        return f"{text} {ONLY_IN_EVAL}"
    return text


def _claim(
    situation: Situation, choices: Sequence[Choice], final: Evaluation, speedup: float | None
) -> str:
    contract = situation.setup.contract
    used = [situation.ledger.candidate(c.candidate) for c in choices if c.candidate is not None]
    if not used:
        lost = choices[0].reason != NONE_PASSED
        what = f"No kernel beat {_rival(situation)}" if lost else "No working kernel was found"
        return f"{what}. kernel.py only calls the reference, so nothing is gained."
    subject = _subject(situation, used)
    if not final.verdict.correct:
        advice = "compare it with the reference on that GPU before you use it"
        return f"{subject} compiles for {contract.target}, but is NOT verified: {advice}."
    if not situation.timed:
        return f"{subject} is checked on the CPU and not timed: no GPU is in use."
    if speedup is None:
        return f"{subject} is correct, but could not be timed against {_rival(situation)}."
    text = f"{subject} is correct and {speedup:.2f}x {_rival(situation)}"
    text += MEASURES.get(contract.objective, "")
    if len(choices) > 1:
        text += f" (geomean of {len(choices)} shapes)"
    fallbacks = len(choices) - len(used)
    text += f"; the reference itself runs {fallbacks} of them." if fallbacks else "."
    return text + _about_the_host(situation, choices)


def _about_the_host(situation: Situation, choices: Sequence[Choice]) -> str:
    """A gain in launching is no gain under a CUDA graph, or behind a long queue of kernels."""
    if situation.setup.contract.objective in MEASURES:
        return ""
    bound = sum(c.candidate is not None and bool(c.rival and c.rival.host_bound) for c in choices)
    where = f"On {bound} of them, the" if len(choices) > 1 else "The"
    return f" {where} time to beat was the host's, not the GPU's." if bound else ""


def _subject(situation: Situation, used: Sequence[Candidate]) -> str:
    if all(candidate.origin == "user" for candidate in used):
        tuned = any(candidate.parent for candidate in used)
        return "Your kernel, tuned," if tuned else "Your kernel"
    if any(standing.is_own(situation, candidate) for candidate in used):
        return "The kernel"
    return "The rewrite to a library call"


def _rival(situation: Situation) -> str:
    if situation.setup.contract.reference.is_kernel:
        return "your original"
    incumbents = situation.survey.baseline.incumbents
    compiled = any(incumbent.timings for incumbent in incumbents if incumbent.name != "eager")
    return "the best of eager and torch.compile" if compiled else "eager PyTorch"
