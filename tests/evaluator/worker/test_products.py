"""Which kernels count as work beside a library call. `own` stands for one: PyTorch, unseen."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import _disable_current_modes

from tests.evaluator.kit import contract_for, task
from warpwright.evaluator.judge.trials import Trials
from warpwright.evaluator.worker import products
from warpwright.evaluator.worker.products import Products, overwrite
from warpwright.evaluator.worker.watch import Watch


def own(compute, *operands):
    with _disable_current_modes():
        return compute(*operands)


def copy(x):
    return own(torch.clone, x)


def linear(x):
    """Its input's layout makes it add the bias apart."""
    return F.linear(x.view(2, 8, 16).transpose(0, 1), x, x[:1])


COPIES = {
    "after the product": ("x @ x", lambda x: copy(x @ x)),
    "before it": ("x @ x", lambda x: copy(x) @ x),
    "transposed": ("x @ x", lambda x: copy((x.t() @ x.t()).t().contiguous())),
    "in two parts": ("x @ x", lambda x: torch.cat([x[:5] @ x, copy(x[5:]) @ x])),
    "between two products": ("x @ x @ x", lambda x: copy(x @ x) @ x),
    "with the bias left to the library": ("x @ x + x", lambda x: copy(torch.addmm(x, x, x))),
    "with a bias that is added apart": ("F.linear(x, x, x)", lambda x: copy(linear(x))),
    "for a clamp": ("(x @ x).clamp(-1e9, 1e9)", lambda x: copy(x @ x)),
    "for a triangle": ("(x @ x).triu()", lambda x: copy(x @ x)),
    "among casts": (
        "(x.half() @ x.half()).float()",
        lambda x: copy((copy(x).half() @ x.half()).float()),
    ),
    "narrowed into a buffer": ("(x @ x).half()", lambda x: x.half().copy_(copy(x @ x))),
}
WORK = {
    "before the product": ("(x * 2) @ x", lambda x: own(torch.mul, x, 2) @ x),
    "on signs alone": ("-x @ x", lambda x: own(torch.neg, x) @ x),
    "in place": ("(x @ x * 2) @ x", lambda x: own(torch.Tensor.mul_, x @ x, 2) @ x),
    "that a product is added to": ("x * 2 + x @ x", lambda x: own(torch.mul, x, 2).addmm_(x, x)),
    "a ReLU of positive values": ("x.relu() @ x", lambda x: own(torch.relu, x) @ x),
    "a far upper bound": ("(x @ x).clamp(max=1e30)", lambda x: own(torch.clamp_max, x @ x, 1e30)),
    "a far lower bound": ("x.clamp(min=-1e30) @ x", lambda x: own(torch.clamp_min, x, -1e30) @ x),
    "a bound on one value": ("(x[0] @ x[0]).relu()", lambda x: own(torch.relu, x[0] @ x[0])),
    "an epsilon": ("x @ x + 1e-11", lambda x: own(torch.add, x @ x, 1e-11)),
    "a narrowing cast": ("(x @ x).half()", lambda x: own(torch.Tensor.half, x @ x)),
    "a widening one": ("(x @ x).double()", lambda x: own(torch.Tensor.double, x @ x)),
    "a shuffle": ("x.flip(1) @ x", lambda x: own(torch.fliplr, x) @ x),
    "an update of the input": ("x.mul_(1) @ x", lambda x: copy(x @ x)),
}


def only_copies(reference, forward):
    contract = contract_for(task(f"return {reference}", "torch.rand(16, 16)"))
    mutated = ["x"] if "mul_" in reference else []
    trial = Trials(contract, contract.cells[0], torch.device("cpu"), mutated).own()
    watch, x, findings = Watch(on_gpu=False), trial.inputs["x"], []
    for fill in trial.telling_fills:
        overwrite(x, fill)
        with watch.call(products=Products([x], fill)):
            output = forward(x)
        findings.append(watch.observed([output]).only_copies_library)
    return bool(findings) and all(findings)


@pytest.mark.parametrize("name", COPIES)
def test_a_copy_is_no_work(name):
    assert only_copies(*COPIES[name])


@pytest.mark.parametrize("name", WORK)
def test_any_of_the_references_work_counts(name):
    assert not only_copies(*WORK[name])


def test_a_large_tensor_is_summed_in_parts(monkeypatch):
    monkeypatch.setattr(products, "_PART", 50)
    assert only_copies(*COPIES["in two parts"])
    assert not only_copies(*WORK["on signs alone"])
