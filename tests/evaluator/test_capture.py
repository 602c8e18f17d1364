import copy
import inspect

import pytest
import torch
from torch import nn

from warpwright.contract.contract import Reference
from warpwright.contract.errors import InputError, TaskError
from warpwright.contract.shapes import Cell, SizeRange
from warpwright.evaluator.capture import dropin
from warpwright.evaluator.capture.calls import Call
from warpwright.evaluator.capture.export import ATTACHMENT, capture
from warpwright.evaluator.task import Task, shapes_only
from warpwright.evaluator.tensors import forward_signature

COUNTING_KERNEL = """

class ModelNew(Model):
    calls = 0

    def forward(self, *tensors):
        ModelNew.calls += 1
        return super().forward(*tensors)
"""


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(16, dtype=torch.bfloat16)
        self.unused = nn.Linear(2, 2)
        self.gain = torch.rand(16)

    def forward(self, x, labels, scale=2.0):
        with torch.autocast("cpu", enabled=False):
            y = self.norm(x).float() * self.gain * scale * torch.tensor(3.0)
        y = y.masked_fill(y > 4, float("-inf")) + torch.arange(x.shape[0], device=x.device)[:, None]
        return {"rows": y.reshape(x.shape[0] * 2, 8), "picked": y[labels], "nothing": None}


def arguments(rows=32):
    return (torch.rand(rows, 16) * 3 + 5).bfloat16(), torch.arange(5) * (rows - 1) // 4


def captured(module, args, ranges=None):
    example = Call.of(forward_signature(module), args, {})
    return example, capture(module, "Block", example, ranges or {})


def function(forward):
    module = nn.Module()
    module.forward = forward
    return module


@pytest.fixture(scope="module")
def block():
    module = Block()
    return module, *captured(module, arguments(), {"x": {0: (2, 100)}})


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(result, **overrides):
        (tmp_path / ATTACHMENT).write_bytes(result.attachment)
        return Task(Reference(source=result.source), Cell(overrides=overrides))

    monkeypatch.chdir(tmp_path)
    return load


@pytest.fixture
def twin(block, tmp_path, monkeypatch):
    monkeypatch.setattr(dropin, "_interpreting", lambda: True)
    module, example, result = block
    module = copy.deepcopy(module)
    (tmp_path / "kernel.py").write_text(result.source + COUNTING_KERNEL)
    return module, dropin.drop_in(module, example, result, tmp_path / "kernel.py", backward=False)


def kernel_calls(twin):
    return type(twin.forward._kernel).calls


@pytest.mark.parametrize("rows", [2, 32, 77])
def test_the_task_computes_what_the_module_does_at_any_size(block, load, rows):
    module, _, result = block
    task = load(result, x_dim0=rows)
    x, labels = task.inputs(seed=1)
    expected = module(x, labels)
    torch.testing.assert_close(task.model()(x, labels), tuple(expected.values()), rtol=0, atol=0)


def test_inputs_are_fresh_and_keep_the_recorded_range(block, load):
    task = load(block[2])
    (first, labels), (second, _) = task.inputs(seed=1), task.inputs(seed=2)
    assert not torch.equal(first, second)
    assert first.dtype == torch.bfloat16
    assert 5 <= first.min() < 5.5 < 7.5 < first.max() <= 8
    assert torch.equal(labels, arguments()[1])


def test_shapes_are_read_without_values(block, load):
    with shapes_only():
        task = load(block[2], x_dim0=10**9)
        assert task.forward(task.model(), task.inputs())[0].shape == (2 * 10**9, 8)


def test_a_range_gives_cells_at_both_ends(block):
    result = block[2]
    assert result.ranges == (SizeRange(name="x_dim0", low=2, high=100),)
    assert [cell.label for cell in result.cells] == ["default", "x_dim0=100", "x_dim0=2"]
    assert "unused" not in result.source


def test_layouts_masks_and_changes_in_place_are_kept(load):
    def step(x, mask):
        x.add_(mask)

    mask = torch.full((4, 6), float("-inf")).triu(1)
    task = load(captured(function(step), (torch.randn(6, 4).T, mask))[1])
    x, replayed = task.inputs()
    task.model()(x, replayed)
    assert x.stride() == (1, 4)
    assert torch.equal(x.isinf(), mask.isinf())


@pytest.mark.parametrize(
    ("forward", "ranges", "error", "words"),
    [
        (lambda x: x + 1 if x.shape[0] > 4 else x, {"x": {0: (2, 16)}}, TaskError, "x_dim0=2"),
        (lambda x: x + 1 if x.shape[0] != 11 else x, {"x": {0: (2, 16)}}, TaskError, "x_dim0=11"),
        (lambda x: x + 1 if x.shape[0] > 1 else x, {"x": {0: (1, 16)}}, TaskError, "at size 1"),
        (lambda x: x + torch.ones(3), {"x": {1: (2, 16)}}, TaskError, "fixes axis 1"),
        (lambda x: x + 1 if x.sum() > 0 else x, {}, TaskError, "could not be exported"),
        (lambda x: x, {"y": {0: (2, 16)}}, InputError, "They are x"),
        (lambda x: x, {"x": {0: (9, 16)}}, InputError, "include the example"),
        (lambda x: x, {"x": {2: (2, 16)}}, InputError, "axis 2"),
    ],
)
def test_what_cannot_be_captured_is_named(forward, ranges, error, words):
    with pytest.raises(error, match=words):
        captured(function(forward), (torch.randn(8, 3),), ranges)


@torch.no_grad()
def test_the_twin_runs_the_kernel_and_follows_the_callers_weights(twin):
    module, fast = twin
    x, labels = arguments(50)
    assert list(fast.state_dict()) == list(module.state_dict())
    assert fast.norm.weight is module.norm.weight
    for assign in (False, True):
        weights = {name: torch.rand_like(value) for name, value in module.state_dict().items()}
        fast.load_state_dict(weights, assign=assign)
        torch.testing.assert_close(fast(x, labels, 2.0), module(x, labels))
    torch.testing.assert_close(copy.deepcopy(fast)(labels=labels, x=x), module(x, labels))
    assert kernel_calls(fast) == 3


@pytest.mark.parametrize(
    "args",
    [
        arguments(101),
        (*arguments(), 3.0),
        (arguments()[0], torch.arange(6)),
        (arguments()[0].T.contiguous().T, arguments()[1]),
    ],
)
@torch.no_grad()
def test_a_call_outside_the_contract_runs_the_original(twin, args):
    module, fast = twin
    with pytest.warns(UserWarning, match="runs the original code"):
        torch.testing.assert_close(fast(*args), module(*args))
    assert kernel_calls(fast) == 0


def test_gradients_reach_the_callers_parameters(twin):
    module, fast = twin
    with pytest.warns(UserWarning, match="gradients are needed"):
        fast(*arguments())["picked"].clamp(min=0).sum().backward()
    assert module.norm.bias.grad is not None


def test_a_call_is_repeated_as_it_was_spelled():
    def forward(x, scale=2.0, shift=None, *rest, bias=torch.ones(1), **others): ...  # noqa: B008

    x, other = torch.ones(2), torch.zeros(2)
    call = Call.of(inspect.signature(forward), (x,), {"shift": x, "cache": False})
    expected = ((other,), {"shift": other, "cache": False, "bias": other})
    assert call.with_tensors([other] * 3) == expected


class Rounded(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.round())
    backward = staticmethod(lambda ctx, upstream: upstream)


class Gated(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.weight, self.dropout = nn.Parameter(torch.rand(4)), dropout

    def forward(self, x, gate):
        with torch.no_grad():
            peak = x.abs().amax(-1, keepdim=True)
        y = x / peak * self.weight * gate + x.detach()
        return nn.functional.dropout(y, self.dropout, self.training) if self.dropout else y


def for_training(module, folder, *args):
    example = Call.of(forward_signature(module), args, {})
    found = capture(module, "Module", example, {}, backward=True)
    (folder / "kernel.py").write_text(found.source + COUNTING_KERNEL)
    return found, dropin.drop_in(module, example, found, folder / "kernel.py", backward=True)


def test_a_twin_for_training_has_the_codes_gradients_in_either_mode(tmp_path, monkeypatch):
    monkeypatch.setattr(dropin, "_interpreting", lambda: True)
    module, x, gate = Gated().eval(), torch.randn(3, 4, requires_grad=True), torch.rand(3, 4)
    found, fast = for_training(module, tmp_path, x, gate)
    assert found.source.count(".requires_grad_()") == 1
    ours, theirs = (
        torch.autograd.grad(each(x, gate).square().sum(), [x, module.weight])
        for each in (fast.train(), module)
    )
    torch.testing.assert_close(ours, theirs)
    assert kernel_calls(fast) == 1


def test_gradients_that_were_not_judged_come_from_the_original(tmp_path):
    module, x, gate = Gated(0.5).eval(), torch.randn(3, 4, requires_grad=True), torch.rand(3, 4)
    _, fast = for_training(module, tmp_path, x, gate)
    with pytest.warns(UserWarning, match="not judged"):
        fast(x, gate.clone().requires_grad_())
    source = torch.rand(4, requires_grad=True)
    with pytest.warns(UserWarning, match="not judged"):
        torch.func.functional_call(fast, {"weight": 2 * source}, (x, gate)).sum().backward()
    with pytest.warns(UserWarning, match="training or autocast mode"):
        fast.train()(x, gate)
    assert source.grad is not None and kernel_calls(fast) == 0


def test_a_backward_pass_that_export_would_lose_is_refused(tmp_path):
    with pytest.raises(TaskError, match="do not follow from its forward pass"):
        for_training(function(Rounded.apply), tmp_path, torch.randn(3, 4))


@torch.no_grad()
def test_a_twin_that_was_changed_runs_its_own_code(tmp_path, monkeypatch):
    monkeypatch.setattr(dropin, "_interpreting", lambda: True)
    x = torch.randn(3, 4)
    _, fast = for_training(nn.Sequential(nn.LeakyReLU(0.1)), tmp_path, x)
    fast[0].negative_slope = 0.5
    with pytest.warns(UserWarning, match="0 has other settings"):
        assert torch.equal(fast(x), nn.functional.leaky_relu(x, 0.5))
    _, fast = for_training(nn.LeakyReLU(0.1), tmp_path, x)
    fast.negative_slope = 0.5
    with pytest.warns(UserWarning, match="the module has other settings"):
        assert torch.equal(fast(x), nn.functional.leaky_relu(x, 0.5))
