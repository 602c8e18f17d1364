import pytest
import torch

from tests.evaluator.kit import contract_for, task
from warpwright.contract.contract import Reference
from warpwright.contract.errors import TaskError
from warpwright.contract.shapes import Cell
from warpwright.evaluator.protocol import DescribeJob
from warpwright.evaluator.task import Task

BROKEN = {
    "does not parse": (task("return (x"), "default", "does not parse", "line"),
    "raises on import": (
        task(constants="import no_such_module"),
        "default",
        "ModuleNotFound",
        "line 6",
    ),
    "imports a neighbour": (task(constants="import helpers"), "default", "helpers", "its folder"),
    "raises in forward": (
        task("return x @ x[:5]"),
        "default",
        "Model.forward failed",
        "RuntimeError",
    ),
    "exits": (task(constants="raise SystemExit(3)"), "default", "Importing", "SystemExit"),
    "crashes": (task(constants="import os\nos.abort()"), "default", "SIGABRT", "plain Python"),
    "lacks Model": (
        task().replace("class Model", "class Net"),
        "default",
        "define Model",
        "get_inputs",
    ),
    "is random": (
        task("return x + torch.rand_like(x)"),
        "default",
        "not deterministic",
        "get_inputs",
    ),
    "counts its calls": (
        task("self.calls += 1\nreturn x * self.calls", init="self.calls = 0"),
        "default",
        "not deterministic",
        "output",
    ),
    "returns nothing": (task("pass"), "default", "returns no tensor", "Return a tensor"),
    "lacks the constant": (
        task(constants="n, rows = 3, 4"),
        "row=3",
        "no constant named row",
        "mean rows",
    ),
    "refuses the shape": (task("return x.view(-1, 3)"), "n=10", "with n=10", "Choose a shape"),
}


def describe(executor, source, *shapes):
    return executor.run(DescribeJob(contract=contract_for(source, shapes or ["default"])))


@pytest.mark.parametrize("name", BROKEN)
def test_a_task_that_cannot_serve_is_told_why(executor, name):
    source, shape, *words = BROKEN[name]
    with pytest.raises(TaskError) as caught:
        describe(executor, source, shape)
    assert all(word in str(caught.value) for word in words), caught.value
    assert caught.value.mend


def test_shapes_are_read_without_allocating(executor):
    source = task(
        "pair[0].add_(scale)\nreturn self.norm(x), {'top': x.argmax(1)}",
        "torch.randn(n, 4), (torch.zeros(3, 2).t(), torch.ones(2, dtype=torch.bool)), 0.5",
        "n = 1 << 40",
        "self.norm = nn.BatchNorm1d(4)",
        "x, pair, scale",
    )
    signature = describe(executor, source).signatures["default"]
    assert [(s.name, s.shape, s.dtype, s.position, s.strides) for s in signature.inputs] == [
        ("x", (1 << 40, 4), "float32", 0, None),
        ("pair[0]", (2, 3), "float32", 1, (1, 2)),
        ("pair[1]", (2,), "bool", 1, None),
    ]
    assert [spec.name for spec in signature.outputs] == ["output[0]", "output[1]['top']"]
    statistics = ("norm.running_mean", "norm.running_var", "norm.num_batches_tracked")
    assert signature.mutated == ("pair[0]", *statistics)


def test_a_task_that_reads_its_values_is_described_from_real_ones(executor):
    source = task("return x[: int(x.numpy().argmax()) + 1].sum()")
    assert describe(executor, source).signatures["default"].outputs[0].shape == ()


def test_derived_constants_follow_an_override():
    constants = "rows, (low, high) = 2, (1, 3)\nn = rows * high\nshape = [n, 2]\nsize: int = 4"
    reference = Reference(source=task(inputs="torch.randn(*shape)", constants=constants))
    assert Task(reference, Cell(overrides={"high": 5})).inputs()[0].shape == (10, 2)
    assert Task(reference, Cell(overrides={"shape": (7,)})).module.shape == [7]


@pytest.mark.parametrize(
    ("layer", "training"),
    [("nn.BatchNorm1d(3)", True), ("nn.Dropout(0.0)", True), ("nn.Dropout(0.5)", False)],
)
def test_only_dropout_moves_a_model_out_of_training(layer, training):
    reference = Reference(source=task(init=f"self.layer = {layer}"))
    assert Task(reference, Cell()).model().training == training


def test_inputs_follow_the_seed():
    loaded = Task(Reference(source=task()), Cell())
    assert torch.equal(loaded.inputs(1)[0], loaded.inputs(1)[0])
    assert not torch.equal(loaded.inputs(1)[0], loaded.inputs(2)[0])


def test_an_error_names_the_line_in_the_task():
    source = task("return x @ x[:5]")
    line = 1 + next(at for at, text in enumerate(source.splitlines()) if "x[:5]" in text)
    broken = Task(Reference(source=source), Cell())
    with pytest.raises(TaskError, match=f"at line {line}:"):
        broken.forward(broken.model(), broken.inputs())


@pytest.mark.parametrize(
    ("second", "size"),
    [
        ("torch.bincount(torch.randint(5, (999,)), minlength=5)", 5),
        ("torch.ones(int(torch.arange(4).sum()))", 6),
        ("torch.arange(9)[torch.arange(9) > 1]", 7),
        ("(torch.arange(1 << 21) < 3).nonzero().flatten()", 3),
    ],
)
def test_an_input_whose_size_follows_from_values_is_described(executor, second, size):
    source = task("return x * counts.sum()", f"torch.randn(n), {second}", parameters="x, counts")
    description = executor.run(DescribeJob(contract=contract_for(source)))
    assert [spec.shape for spec in description.signatures["default"].inputs] == [(300,), (size,)]


def test_a_forward_that_is_written_in_c_is_described(executor):
    source = task() + "\nModel.forward = staticmethod(torch.sigmoid)\n"
    described = executor.run(DescribeJob(contract=contract_for(source)))
    assert [spec.name for spec in described.signatures["default"].inputs] == ["args[0]"]
