import copy

import pytest
import torch

from tests.delivery.ledgers import TASK, choices, kernel_source, load, searched
from warpwright.delivery.forward_only import safe_with_gradients
from warpwright.delivery.kernel import assemble

OWN_CONSTRUCTOR = """\
import torch
import torch.nn as nn

SHIFT = 0.25


class ModelNew(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(hidden))
        self.register_buffer("shift", torch.tensor(2 * SHIFT), persistent=False)

    def forward(self, a, b):
        out = (a + b) * self.weight + self.shift
        out.ran = f"own, {self.shift.dtype}"
        return out, a + b


if __name__ == "__main__":
    raise SystemExit("a benchmark")
"""


def who_runs(model, tokens, dtype=torch.float32):
    """The name of the kernel that serves this size, once its results have proved right."""
    x, residual = torch.randn(2, tokens, 8, dtype=dtype)
    out, total = model(x, residual)
    torch.testing.assert_close(out, (x + residual) * model.weight + 0.5)
    torch.testing.assert_close(total, x + residual)
    return getattr(out, "ran", "reference")


def test_one_winner_is_delivered_as_it_is_under_a_header():
    source = assemble(searched(), choices(3, 3, 3))
    header = source.removesuffix(kernel_source("third"))
    assert all(line.startswith("#") for line in header.splitlines() if line)
    assert "total = x + residual" in header
    assert "tokens=4096: x float32[4096,8], residual float32[4096,8]" in header
    assert "200 us; torch.compile 300 us; estimated floor 180 us" in header
    assert load(source).__doc__ == "The third kernel."


def test_without_a_gpu_the_header_has_no_figure():
    header = assemble(searched(timed=False), choices(1, 1, 1)).partition('"""')[0]
    assert "Not timed" in header and "tokens=7" in header and " us" not in header


def test_each_size_goes_to_the_winner_of_the_nearest_cell():
    kernel = load(assemble(searched(), choices(3, 1, "eager")))
    model = kernel.ModelNew(8)
    served = [who_runs(model, tokens) for tokens in (4096, 2000, 500, 256, 40, 16)]
    assert served == ["third", "third", "first", "first", "reference", "reference"]
    assert kernel.FALLBACKS == {"tokens=16": "eager"}


def test_equal_definitions_appear_once_and_clashing_ones_are_renamed():
    source = assemble(searched(), choices(3, 1, 1))
    for once in ("class Model(", "def scaled(", "def launch(", "# Shared by", "import torch\n"):
        assert source.count(once) == 1
    assert "CONFIG=CONFIG_3" in source
    assert (
        "get_inputs" not in source
        and "FALLBACKS" not in source
        and "import warpwright" not in source
    )


def test_with_no_working_kernel_the_file_is_the_reference():
    kernel = load(assemble(searched(), choices("eager", "eager", "eager")))
    assert who_runs(kernel.ModelNew(8), 4096) == "reference"
    assert len(kernel.FALLBACKS) == 3


def test_a_compiled_incumbent_is_called_in_its_own_mode(monkeypatch):
    calls = []

    def compiled(function, dynamic, mode="default"):
        return lambda *arguments: calls.append(mode) or function(*arguments)

    monkeypatch.setattr(torch, "compile", compiled)
    model = load(assemble(searched(), choices("max-autotune", 1, "compile"))).ModelNew(8)
    assert [who_runs(model, n) for n in (4096, 256, 16)] == ["reference", "first", "reference"]
    assert calls == ["max-autotune-no-cudagraphs", "default"]


class TestAKernelWithItsOwnConstructor:
    @pytest.fixture
    def kernel(self):
        return load(assemble(searched({3: OWN_CONSTRUCTOR}), choices(3, 1, "eager")))

    def test_has_the_reference_s_weights_and_no_others(self, kernel):
        torch.manual_seed(0)
        reference = load(TASK).Model(8)
        torch.manual_seed(0)
        model = kernel.ModelNew(8)
        torch.testing.assert_close(model.state_dict(), reference.state_dict())
        assert [who_runs(model, n) for n in (4096, 256)] == ["own, torch.float32", "first"]

    @pytest.mark.parametrize("assign", [False, True])
    def test_follows_loaded_weights(self, kernel, assign):
        model = kernel.ModelNew(8)
        model.load_state_dict({"weight": torch.arange(8.0)}, assign=assign)
        assert who_runs(model, 4096).startswith("own")

    def test_follows_a_copy_to_another_dtype(self, kernel):
        model = copy.deepcopy(kernel.ModelNew(8)).double().eval()
        assert who_runs(model, 4096, torch.float64) == "own, torch.float64"


@pytest.mark.parametrize("runners", [(3, 3, 3), (3, 1, "eager")])
def test_a_written_kernel_with_no_backward_pass_raises_in_one(runners):
    ledger = searched({3: OWN_CONSTRUCTOR.replace("(a + b) *", "(a + b).detach() *")})
    written = tuple(c.model_copy(update={"origin": "model"}) for c in ledger.candidates)
    source = assemble(ledger.model_copy(update={"candidates": written}), choices(*runners))
    model, x = load(source).ModelNew(8), torch.randn(4096, 8, requires_grad=True)
    out, _ = model(x, x)
    torch.testing.assert_close(out, 2 * x * model.weight + 0.5)
    with pytest.raises(RuntimeError, match="no backward pass"):
        out.mul_(2).sum().backward()
    with torch.no_grad():
        assert who_runs(model, 4096).startswith("own")


def test_an_input_that_such_a_kernel_changes_raises_too():
    source = OWN_CONSTRUCTOR.replace("out = (a + b)", "b.data.add_(a.data)\n        out = (a + b)")
    ledger = searched({3: source})
    candidate = ledger.candidate(3).model_copy(update={"origin": "model"})
    signature = next(iter(ledger.setup.description.signatures.values()))
    signature = signature.model_copy(update={"mutated": (signature.inputs[1].name,)})
    model = load(safe_with_gradients(candidate, signature)).ModelNew(8)
    x = torch.ones(4, 8, requires_grad=True)
    residual = x * 1
    model(x, residual)
    assert residual.eq(2).all()
    with pytest.raises(RuntimeError, match="no backward pass"):
        residual.sum().backward()


def test_text_from_the_task_cannot_break_out_of_the_header():
    task = TASK.replace(
        "total = x + residual", "total = x + residual; note = '''\\r\\nboom()\\x0c'''"
    )
    assert (
        who_runs(load(assemble(searched(task=task), choices(1, 1, 1))).ModelNew(8), 16) == "first"
    )
