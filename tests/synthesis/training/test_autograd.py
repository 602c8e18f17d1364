"""What training code does around a generated file, beyond one plain backward pass."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from tests.synthesis import harness

CASE = harness.Case(
    "F.gelu(self.linear(x)).view(-1, 2, 12) * gain",
    {"x": "randn(n, 16, requires_grad=True)", "gain": "randn(12)"},
    "self.linear = nn.Linear(16, 24)",
    n=20,
)


def plain(model, x, gain):
    return model(x, gain).sum()  # its upstream gradient is one number, expanded


def changed_afterwards(model, x, gain):
    return model(x, gain).mul_(3).square().sum()


def checkpointed(model, x, gain):
    return checkpoint(model, x * 2, gain, use_reentrant=False).square().sum()


def called_twice(model, x, gain):
    return (model(x, gain) * model(x.T.contiguous().T.flip(0), gain)).sum()


def with_a_gradient_outside_the_contract(model, x, gain):
    return model(x, gain.requires_grad_()).square().sum()


def with_a_hook(model, x, gain):
    model.linear.register_full_backward_hook(lambda module, of_inputs, _: (of_inputs[0] * 2,))
    return model(x, gain).square().sum()


def penalised(model, x, gain):
    (slope,) = torch.autograd.grad(model(x, gain).sum(), x, create_graph=True)
    return slope.square().sum()


def with_its_input_changed(model, x, gain):
    result = model(inner := x * 2, gain)
    inner.add_(1)
    return result.sum()


def compare(loss):
    """Gives how many kernels ran."""
    from warpwright.evaluator.source import run_module

    draft = next(iter(harness.drafts(CASE.contract(backward=True)).values()))
    module, found = run_module(draft.source, "kernel.py"), []
    harness.LAUNCHES.clear()
    for kind in (module.ModelNew, module.Model):
        torch.manual_seed(0)
        model, x, gain = kind(), torch.randn(20, 16, requires_grad=True), torch.randn(12)
        loss(model, x, gain).backward()
        found.append([tensor.grad for tensor in (x, gain, *model.parameters())])
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)
    return len(harness.LAUNCHES)


@pytest.mark.parametrize("loss", [plain, changed_afterwards, checkpointed, called_twice])
def test_the_kernels_give_the_references_gradients(interpreter, loss):
    assert interpreter.submit(compare, loss).result() > 0


@pytest.mark.parametrize("loss", [with_a_gradient_outside_the_contract, with_a_hook])
def test_what_the_kernels_lack_comes_from_the_reference(interpreter, loss):
    assert interpreter.submit(compare, loss).result() == 0


@pytest.mark.parametrize(
    ("loss", "words"),
    [(penalised, "first derivatives only"), (with_its_input_changed, "modified by an inplace")],
)
def test_what_cannot_be_right_is_an_error(interpreter, loss, words):
    with pytest.raises(RuntimeError, match=words):
        interpreter.submit(compare, loss).result()
