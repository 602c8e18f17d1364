import pytest

from warpwright.contract.readings import Estimate, Precision
from warpwright.evaluator.whole_model.records import Proof, Times
from warpwright.service.accelerate.result import (
    Acceleration,
    ModuleResult,
    SavedKernel,
    read_acceleration,
    summarise,
)


def summary(compiled_us, is_torch_compile=False, backward=False):
    def exactly(us):
        return us and Estimate(value=us, low=us, high=us)

    module = ModuleResult(
        **dict.fromkeys(("name", "module", "inputs", "reason"), "Norm"),
        **dict.fromkeys(("time_us", "floor_us", "saving_us", "calls"), 2),
        paths=("0", "1"),
        measured=True,
        status="kept",
        kernel=SavedKernel(file="", code="", language="triton", is_torch_compile=is_torch_compile),
    )
    times = Times(
        device="GPU", eager=exactly(100), accelerated=exactly(80), compiled=exactly(compiled_us)
    )
    precision = Precision(output="output", error=1, reference_error=1, allowed=3)
    return summarise([module], Proof(decisions={}, precision=(precision,), times=times), backward)


@pytest.mark.parametrize(
    ("compiled_us", "ending"),
    [
        (88, "1.25x eager and 1.10x torch.compile."),
        (72, "0.90x torch.compile. On the whole model, torch.compile is faster."),
        (None, "1.25x eager. torch.compile fails on it."),
    ],
)
def test_torch_compile_is_reported_as_it_comes(compiled_us, ending):
    assert summary(compiled_us).endswith(ending)


def test_a_training_step_is_called_one():
    assert "gradients are within the ruler, and a training step runs" in summary(88, backward=True)


def test_a_gain_from_torch_compiles_code_is_not_passed_off_as_ours():
    assert "Norm for torch.compile's code" in summary(88, is_torch_compile=True)
    assert "torch.compile's code" not in summary(88)


def test_a_result_replaces_an_earlier_one_and_keeps_a_file_of_the_users(tmp_path):
    absent = dict.fromkeys(("speedup", "speedup_over_compile", "times"))
    empty = dict.fromkeys(("modules", "precision", "not_checked"), ())
    fields = {"name": "Net", "backward": False, "checked": False, "ranked_by": "estimate"}
    (tmp_path / "acceleration.json").write_text('{"mine": 1}')
    for text in ("first", "second"):
        Acceleration(**absent, **empty, **fields, time_us=1, summary=text).save(tmp_path)
    assert read_acceleration(tmp_path).summary == "second"
    assert [path.read_text() for path in tmp_path.glob("*.orig*")] == ['{"mine": 1}']
