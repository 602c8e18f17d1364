import time

import pytest
import torch
import triton

from tests.evaluator.whole_model.models import FUSED_NORM, Stack, subject_of, swap_for
from warpwright.contract.contract import Tolerance
from warpwright.evaluator.measure.gate import Costs
from warpwright.evaluator.whole_model import clock
from warpwright.evaluator.whole_model.proof import Trial, prove
from warpwright.evaluator.whole_model.ranking import rank
from warpwright.evaluator.whole_model.records import Wanted
from warpwright.evaluator.whole_model.swapping import fit, swapped

SAME_MIXER = "super().forward(x, *others)[0], None"


@pytest.fixture(scope="module")
def subject():
    torch.manual_seed(0)
    return subject_of(Stack(), torch.randn(4, 32))


@pytest.fixture(scope="module")
def prospects(subject):
    return {each.name: each for each in rank(subject, "sm_90", "none", Wanted(top=2)).prospects}


@pytest.fixture(autouse=True)
def kernels_run_on_the_cpu():
    with triton.knobs.runtime.scope():
        triton.knobs.runtime.interpret = True
        yield


def scripted_clock(*pairs):
    """Each comparison reads the next pair: the model with the swap, and without."""
    readings = iter(pairs)
    return lambda _: [Costs([[us] * 3] * 2, resolution=0.003) for us in next(readings)]


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        (f"{FUSED_NORM} * 1.001", "leaves the ruler"),
        (f"{FUSED_NORM}.double()", "is float64"),
        ("x[99]", "IndexError at line"),
        ("super().forward(x)[0]", "no fewer operations"),
    ],
)
def test_a_swap_that_is_wrong_or_idle_is_undone(subject, prospects, tmp_path, expression, words):
    swap = swap_for(prospects["Norm"], expression, tmp_path)
    proof, model = prove(subject, [swap], tmp_path, Tolerance(), interpreted=True)
    assert not proof.decisions["Norm"].kept and words in proof.decisions["Norm"].reason
    assert model is subject.model and not proof.precision


@pytest.mark.parametrize(("with_mixer", "kept"), [(70, True), (79.9, False), (90, False)])
def test_an_outer_swap_must_beat_the_inner_ones(subject, prospects, tmp_path, with_mixer, kept):
    swaps = [
        swap_for(prospects["Mixer"], SAME_MIXER, tmp_path),
        swap_for(prospects["Norm"], FUSED_NORM, tmp_path),
    ]
    trial = Trial(subject, Tolerance(), scripted_clock((80, 100), (with_mixer, 80)))
    decisions = {each.name: trial.attempt(each) for each in fit(subject, swaps, tmp_path)}
    assert decisions["Norm"].kept and decisions["Norm"].gain.value == 1.25
    assert decisions["Mixer"].kept == kept
    assert ("forward" in vars(trial.model.layers[0])) == kept
    assert "forward" in vars(trial.model.norm) and trial.precision


def test_kernels_that_cannot_run_are_not_called_checked(subject, prospects, tmp_path):
    swap = swap_for(prospects["Norm"], FUSED_NORM, tmp_path)
    proof, _ = prove(subject, [swap], tmp_path, Tolerance(), interpreted=False)
    assert not proof.precision and proof.times is None
    assert "outputs" in proof.not_checked[0]


def test_the_swapped_model_shares_its_state_and_trains_on_the_original_code(prospects, tmp_path):
    original, other, x = Stack(), Stack(), torch.randn(4, 32)
    swap = swap_for(prospects["Norm"], f"{FUSED_NORM}.detach()", tmp_path)
    model = swapped(original, fit(subject_of(original, x), [swap], tmp_path))
    assert not any("forward" in vars(module) for module in original.modules())
    assert list(model.state_dict()) == list(original.state_dict())

    model.load_state_dict(other.state_dict())
    with torch.no_grad():
        torch.testing.assert_close(model(x), other(x))
    with pytest.warns(UserWarning, match="gradients"):
        model(x)["hidden"].sum().backward()
    other(x)["hidden"].sum().backward()
    torch.testing.assert_close(*([p.grad for p in each.parameters()] for each in (original, other)))


@pytest.mark.gpu
def test_the_clock_waits_for_the_gpu():
    x = torch.randn(4096, 4096, device="cuda")
    once, thrice = clock.on_gpu([lambda: x @ x, lambda: x @ x @ x @ x])
    assert thrice.samples.min() > 2 * once.samples.min()
    assert clock.busy_us(lambda: x @ x) > 10 * clock.busy_us(lambda: [x[:1] + 1, time.sleep(0.01)])


@pytest.fixture(scope="module")
def training():
    torch.manual_seed(0)
    subject = subject_of(Stack(), torch.randn(4, 32, requires_grad=True), backward=True)
    (norm, *_) = rank(subject, "sm_90", "none", Wanted(top=1)).prospects
    return subject, norm


@pytest.mark.parametrize(
    ("expression", "kept", "words"),
    [
        (FUSED_NORM, True, ""),
        (f"{FUSED_NORM} + 0.01 * (x - x.detach())", False, "gradient of"),
        (FUSED_NORM.replace("weight", "weight.detach()"), False, "no gradient of"),
    ],
)
def test_a_swap_for_training_must_give_every_gradient(training, tmp_path, expression, kept, words):
    subject, norm = training
    trial = Trial(subject, Tolerance(), scripted_clock((80, 100)))
    (fitting,) = fit(subject, [swap_for(norm, expression, tmp_path)], tmp_path)
    decision = trial.attempt(fitting)
    assert (decision.kept, words in decision.reason) == (kept, True), decision.reason
    assert ("gradient of norm.weight" in [each.output for each in trial.precision]) == kept
    assert norm.task.backward and all(p.grad is None for p in subject.model.parameters())


def test_the_interpreters_own_copies_do_not_count_against_a_swap():
    class Copying(torch.nn.Module):
        def forward(self, x):
            return x.new_empty(0).set_(x).copy_(x).sin()

    subject = subject_of(Copying(), torch.randn(4))
    assert Trial(subject, Tolerance(), None)._operations(subject.model) == 1
