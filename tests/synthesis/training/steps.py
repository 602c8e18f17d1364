"""Runs generated training steps in the interpreter's process, against the judge's own ruler."""

import random
from unittest import mock

from tests.synthesis import harness


def check(contract, directions):
    """The judge's seeds are secret; a test's are fixed."""
    with mock.patch("secrets.randbits", random.Random(0).getrandbits):
        return check_directions(contract, directions)


def check_directions(contract, directions):
    from warpwright.evaluator.judge.variations import other_uses

    outcome = harness.Outcome()
    drafts = dict(list(harness.drafts(contract).items())[:directions])
    assert drafts, "no direction"
    for cell in contract.cells:
        trials = trials_of(contract, cell)
        cases = [trials.own(), trials.own()][1:]
        if cell == contract.cells[0]:
            cases += map(trials.used, other_uses(cases[0].values.arguments[-1].names))
        for name, draft in drafts.items():
            module = harness.load(draft.source)
            module.CONFIG |= draft.starts[cell.label][0]
            for trial in cases:
                harness.LAUNCHES.clear()
                judge(module.ModelNew(), trial, f"{name} {trial.circumstances}")
                outcome.launches.setdefault(name, len(harness.LAUNCHES))
            outcome.library[name], outcome.sources[name] = draft.library_ops, draft.source
    return outcome


def compile_steps(contract):
    """The resources of each direction's kernels at the first cell."""
    import torch
    from torch._subclasses import FakeTensorMode

    from warpwright.evaluator.gradients import TrainingTask
    from warpwright.evaluator.worker.models import Instance

    resources = {}
    for name, draft in harness.drafts(contract).items():
        module = harness.load(draft.source)
        harness.LAUNCHES.clear()
        with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
            task = TrainingTask(contract.reference, contract.cells[0])
            Instance(module.ModelNew().train(task.model().training)).call(*task.inputs())
        resources[name] = [launch.resources for launch in harness.LAUNCHES]
    return resources


def trials_of(contract, cell):
    import torch

    from warpwright.evaluator.judge.trials import Trials

    return Trials(contract, cell, torch.device("cpu"), ())


def judge(model, trial, context):
    import torch

    from warpwright.evaluator import tensors
    from warpwright.evaluator.refusal import Refusal
    from warpwright.evaluator.worker.models import Instance

    model.train(trial.source.model.training).load_state_dict(trial.values.state)
    arguments = tensors.clone_arguments(trial.values.arguments)
    try:
        with torch.no_grad():
            results = tensors.named_outputs(Instance(model).call(*arguments))
    except Refusal as refusal:
        raise AssertionError(f"{context}: {refusal.reason}") from None
    results |= {f"self.{name}": value for name, value in tensors.named_state(model).items()}
    after = tensors.named_inputs(model, arguments)
    for name, before in trial.inputs.items():
        assert name in trial.expectation.rulers or tensors.same_bits(after[name], before), context
    for spec in trial.expectation.specs:
        result = (after | results)[spec.name]
        assert (result.shape, tensors.dtype_name(result.dtype)) == (spec.shape, spec.dtype), context
        ruler = trial.expectation.rulers[spec.name]
        assert trial.expectation.precision(spec.name, result), (context, ruler.complaint(result))
