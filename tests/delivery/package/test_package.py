"""Exported packages, imported and run. Their kernels are plain PyTorch that counts its calls."""

import copy
import importlib
import io
import runpy
import tomllib
import warnings

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from tests.delivery.ledgers import CELLS, MODEL, TASK, finished, load
from warpwright.contract.errors import InputError
from warpwright.contract.readings import Precision, Signature, TensorSpec
from warpwright.delivery.export import export

KERNEL = f"""{MODEL}

CALLS = []


class ModelNew(Model):
    def forward(self, x, residual):
        CALLS.append(x.shape[0])
        with torch.no_grad():  # like a real kernel, it knows nothing of autograd
            return super().forward(x, residual)
"""
OWN_BUFFER = """\
import torch

CALLS = []


class ModelNew(torch.nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(hidden))
        self.register_buffer("shift", torch.tensor(0.5), persistent=False)

    def forward(self, x, residual):
        CALLS.append(x.shape[0])
        return (x + residual) * self.weight + self.shift, x + residual
"""
IN_PLACE = """\
import torch

tokens = 4096


class Model(torch.nn.Module):
    def forward(self, pair, gain, mode="add"):
        x, residual = pair
        residual += gain * x if mode == "add" else -x
        return {"same": residual, "pieces": (None, x.sum(-1))}


def get_inputs():
    return [(torch.randn(tokens, 8), torch.randn(tokens, 8)), 0.5]
"""


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_INTERPRET", "1")  # lets kernels have CPU tensors

        def exported(ledger, name):
            folder = export(ledger, bytes, tmp_path_factory.mktemp(name), name=name).folder
            patch.syspath_prepend(folder)
            package = importlib.import_module(name)
            package.folder = folder
            return package

        yield exported


@pytest.fixture(scope="module")
def installed(install):
    return install(finished(1, 1, 1, sources={1: KERNEL}), "scaled_sum_kernel")


@pytest.fixture
def package(installed):
    installed.kernel.CALLS.clear()
    installed.OPERATOR._has_warned = False
    torch.compiler.reset()
    return installed


def inputs(tokens=64, **options):
    return [torch.randn(tokens, 8, **options) for _ in range(2)]


def twin_of(module):
    reference = load(MODEL).Model(len(module.weight))
    reference.load_state_dict(module.state_dict())
    return reference.to(module.weight.dtype)


@torch.no_grad()
def test_each_instance_runs_the_kernel_on_its_own_weights_at_any_size_in_range(package):
    for tokens in (16, 1001, 4096):
        module, (x, residual) = package.Module(8), inputs(tokens)
        torch.testing.assert_close(module(x, residual=residual), twin_of(module)(x, residual))
    assert package.kernel.CALLS == [16, 1001, 4096]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (inputs(15), r"x has the shape \(15, 8\)"),
        (inputs(dtype=torch.float64), "x is torch.float64"),
        ([torch.randn(8, 64).T, torch.randn(64, 8)], "x has the strides"),
        ([torch.randn(64, 8), torch.randn(1, 8)], "residual has the shape"),
        ([torch.randn(64, 8), 2.0], "of another kind"),
    ],
)
def test_outside_the_contract_it_is_the_reference_and_warns_once(package, arguments, cause):
    module = package.Module(8)
    with pytest.warns(UserWarning, match=cause):
        torch.testing.assert_close(module(*arguments), twin_of(module)(*arguments))
    with warnings.catch_warnings(action="error"):
        module(*arguments)
    assert not package.kernel.CALLS


@pytest.mark.parametrize("with_gradients", [False, True])
def test_only_a_traced_call_pays_for_the_dispatcher(package, with_gradients):
    module, arguments = package.Module(8), inputs()
    with torch.set_grad_enabled(with_gradients):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            module(*arguments)
        assert "scaled_sum_kernel" in make_fx(module)(*arguments).code
    assert not [event for event in profile.events() if "scaled_sum_kernel" in event.name]
    assert package.kernel.CALLS == [64, 64]


@torch.no_grad()
def test_a_shape_that_was_admitted_admits_no_other_strides(package):
    module = package.Module(8)
    module(*inputs())
    with pytest.warns(UserWarning, match="x has the strides"):
        module(torch.randn(8, 64).T, torch.randn(64, 8))
    assert package.kernel.CALLS == [64]


def test_a_cpu_gets_the_reference(package, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET")
    with pytest.warns(UserWarning, match="on cpu"):
        package.Module(8)(*inputs())
    assert not package.kernel.CALLS


def gradients(model, arguments, order=1):
    arguments = [tensor.clone().requires_grad_() for tensor in arguments]
    sources = [*arguments, *model.parameters()]
    values = model(*arguments)
    for _ in range(order):
        loss = sum(value.square().sum() for value in values)
        values = torch.autograd.grad(loss, sources, create_graph=order > 1)
    return values


@pytest.mark.parametrize("order", [1, 2])
def test_gradients_are_the_reference_s(package, order):
    module, arguments = package.Module(8), inputs()
    wanted = gradients(twin_of(module), arguments, order)
    torch.testing.assert_close(gradients(module, arguments, order), wanted, rtol=1e-4, atol=1e-3)
    assert package.kernel.CALLS == [64]


def test_the_kernels_own_backward_pass_serves_only_the_gradients_that_were_judged(install):
    source = f"{MODEL}\n\nclass ModelNew(Model):\n    def forward(self, x, residual):\n"
    source += "        return super().forward(2 * x - x.detach(), residual.detach())\n"
    ledger = finished(1, 1, 1, sources={1: source})
    judged = [
        Precision(output=f"gradient of {name}", error=0, reference_error=0, allowed=1)
        for name in ("x", "self.weight")
    ]
    verdict = ledger.outcome.final.verdict.model_copy(update={"precision": judged})
    final = ledger.outcome.final.model_copy(update={"verdict": verdict})
    outcome = ledger.outcome.model_copy(update={"final": final})
    module = install(ledger.model_copy(update={"outcome": outcome}), "trained_kernel").Module(8)

    x, residual = inputs(requires_grad=True)
    for given, factor in ((residual.detach(), 2), (residual, 1)):  # 2 marks the kernel's own
        (gradient,) = torch.autograd.grad(module(x, given)[1].sum(), x)
        assert gradient.unique().tolist() == [factor]


LAYERED = MODEL.replace(
    "    def forward",
    """        self.drop, self.act, self.sizes = nn.Dropout(0.5), torch.tanh, [hidden, (1, 2)]
        self.kind, self.table, self.options = torch.float32, torch.ones(1), {"a": object()}

    def forward""",
).replace("total = x + residual", "total = self.drop(self.act(x)) + residual * self.sizes[0]")
CHANGES = {
    "a setting": lambda module: setattr(module, "act", torch.sin),
    "a list": lambda module: module.sizes.insert(0, 3),
    "a child": lambda module: setattr(module, "drop", torch.nn.ReLU().eval()),
    "a child's mode": lambda module: module.drop.train(),
    "a child's hook": lambda module: module.drop.register_forward_hook(lambda *each: 2 * each[2]),
    "a child's forward": lambda module: setattr(module.drop, "forward", torch.relu),
}


@pytest.fixture(scope="module")
def layered(install):
    source = KERNEL.replace(MODEL, LAYERED)
    ledger = finished(1, 1, 1, sources={1: source}, task=TASK.replace(MODEL, LAYERED))
    return install(ledger, "layered_kernel")


@pytest.mark.filterwarnings("ignore:.*runs the reference")
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@torch.no_grad()
def test_a_module_that_was_changed_runs_its_own_code(layered, change):
    module, arguments = copy.deepcopy(layered.Module(8)).eval(), inputs()
    for is_changed in (False, True):
        torch.compiler.reset()
        layered.kernel.CALLS.clear()
        if is_changed:
            change(module)
        for call in (module, torch.compile(module, fullgraph=True, backend="eager")):
            call(*arguments)
        assert len(layered.kernel.CALLS) == (0 if is_changed else 2)


@pytest.mark.filterwarnings("ignore:.*runs the reference")
def test_dropout_has_one_mask_for_both_passes(layered):
    module, (x, residual) = layered.Module(8), inputs(requires_grad=True)
    for call in (module, torch.compile(module, fullgraph=True, backend="aot_eager")):
        _, total = call(x, 0 * residual)
        (gradient,) = torch.autograd.grad(total.sum(), x)
        assert torch.equal(total == 0, gradient == 0)


def test_opcheck_passes_with_gradients(package):
    operands = package.OPERATOR.operands(package.Module(8), tuple(inputs(requires_grad=True)))
    results = torch.library.opcheck(torch.ops.scaled_sum_kernel.forward.default, operands)
    assert set(results.values()) == {"SUCCESS"} and package.kernel.CALLS


def test_it_compiles_to_one_graph_that_trains_and_still_keeps_to_the_contract(package):
    module = package.Module(8)
    compiled = torch.compile(module, fullgraph=True, dynamic=True, backend="aot_eager")
    with pytest.warns(UserWarning, match="x has the shape"):
        for arguments in (inputs(64), inputs(100), inputs(5)):
            torch.testing.assert_close(
                gradients(compiled, arguments), gradients(twin_of(module), arguments)
            )
    assert package.kernel.CALLS == [64, 100]


@torch.no_grad()
def test_it_survives_copying_and_pickling(package):
    module, arguments, file = package.Module(8), inputs(), io.BytesIO()
    torch.save(module, file)
    file.seek(0)
    for clone in (copy.deepcopy(module), torch.load(file, weights_only=False)):
        torch.testing.assert_close(clone(*arguments), twin_of(module)(*arguments))
    assert package.kernel.CALLS == [64, 64]


@torch.no_grad()
def test_kernels_with_tensors_of_their_own_get_the_caller_s_weights(install):
    package = install(finished(3, 1, 1, sources={1: KERNEL, 3: OWN_BUFFER}), "two_kernels")
    module, arguments = package.Module(8), inputs(4096)
    torch.testing.assert_close(module(*arguments), twin_of(module)(*arguments))
    assert package.kernel.CALLS_3 == [4096]


def in_place_run():
    source = IN_PLACE + "\n\nclass ModelNew(Model):\n    pass\n"
    ledger = finished(1, 1, 1, sources={1: source}, task=IN_PLACE)
    signatures = {}
    for cell, old in ledger.setup.description.signatures.items():
        x = old.inputs[0]
        signatures[cell] = Signature(
            inputs=tuple(x.model_copy(update={"name": f"pair[{n}]"}) for n in range(2)),
            outputs=tuple(
                TensorSpec(name=name, shape=(), dtype="float32")
                for name in ("output['same']", "output['pieces'][1]")
            ),
            mutated=("pair[1]",),
        )
    description = ledger.setup.description.model_copy(update={"signatures": signatures})
    return ledger.model_copy(
        update={"setup": ledger.setup.model_copy(update={"description": description})}
    )


@torch.no_grad()
def test_nested_arguments_numbers_and_changes_in_place_pass_through_the_operator(install):
    package = install(in_place_run(), "in_place_kernel")
    module, reference = package.Module(), load(IN_PLACE).Model()
    torch.library.opcheck(package.OPERATOR.op, package.OPERATOR.operands(module, (inputs(), 0.5)))
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    for rest in ((0.5,), (0.25,), (0.125,), (2, "subtract")):
        ours = inputs()
        theirs = copy.deepcopy(ours)
        torch.testing.assert_close(
            (compiled(ours, *rest), ours), (reference(theirs, *rest), theirs)
        )


def test_the_package_s_own_tests_pass_and_cover_every_shape(package):
    own = runpy.run_path(str(package.folder / "tests" / "test_operator.py"))
    assert tuple(own["SHAPES"]) == CELLS
    own["test_it_matches_the_reference"](own["SHAPES"]["tokens=256"])
    assert package.kernel.CALLS == [256]
    with warnings.catch_warnings(action="ignore"):
        own["test_its_gradients_match_the_reference"]()
    project = tomllib.loads((package.folder / "pyproject.toml").read_text())["project"]
    assert project["name"] == "scaled-sum-kernel"
    assert not any(
        "import warpwright" in file.read_text() or "from warpwright" in file.read_text()
        for file in package.folder.rglob("*.py")
    )


@pytest.mark.parametrize("name", ["torch", "json", "class", "My-Op", "../up", "9lives"])
def test_a_name_that_cannot_be_imported_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="cannot name a package"):
        export(finished(), bytes, tmp_path, name=name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("made", "calls"), [("randn", []), ("ones", [64])])
def test_a_loose_tensor_that_is_random_keeps_the_kernel_out(install, made, calls):
    def with_loose(source):
        source = source.replace("+ SHIFT", "+ self.shift")
        return source.replace("(hidden))\n", f"(hidden))\n        self.shift = torch.{made}(8)\n")

    ledger = finished(1, 1, 1, sources={1: with_loose(KERNEL)}, task=with_loose(TASK))
    package = install(ledger, f"loose_{made}")
    module, (x, residual) = package.Module(8), inputs()
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        result, _ = module(x, residual)
    torch.testing.assert_close(result, (x + residual) * module.weight + module.shift)
    assert (package.kernel.CALLS, bool(said)) == (calls, not calls)
