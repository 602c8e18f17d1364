import json
import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch

import warpwright
from tests.evaluator.whole_model.models import Norm, Stack
from warpwright.cli.main import main
from warpwright.store.store import Store

MODELS = Path(__file__).parent / "evaluator" / "whole_model" / "models.py"
TASK = "\n\nModel = Stack\n\n\ndef get_inputs():\n    return [torch.randn(4, 32)]\n"
without_gpu = pytest.mark.skipif(
    torch.cuda.is_available(), reason="on a GPU, timing decides what is kept"
)


def exit_code(*arguments):
    with pytest.raises(SystemExit) as ended:
        main(["accelerate", *map(str, arguments)])
    return ended.value.code


@pytest.fixture(scope="module")
def saved(tmp_path_factory, executor):
    folder = tmp_path_factory.mktemp("accelerated")
    (folder / "stack.py").write_text(MODELS.read_text() + TASK)
    with pytest.MonkeyPatch.context() as patch:  # The command borrows the warm executor.
        patch.setattr(executor, "_blobs", Store.open().blobs.get)
        for module in ("service.batches.local", "evaluator.local"):
            patch.setattr(f"warpwright.{module}.LocalExecutor", lambda **_: nullcontext(executor))
        assert exit_code(folder / "stack.py", "--top=1", "--max-trials=1", "--out", folder) == 0
    return folder


@without_gpu
def test_a_file_is_accelerated_checked_and_not_timed(saved):
    result = json.loads((saved / "acceleration.json").read_text())
    assert [(m["name"], m["status"]) for m in result["modules"]] == [
        ("Norm", "kept"),
        ("Mixer", "passed over"),
    ]
    assert "@triton.jit" in (saved / "Norm" / "kernel.py").read_text()
    assert result["checked"] and result["ranked_by"] == "estimate"
    assert result["speedup"] is result["times"] is None and "Not timed" in result["summary"]


@without_gpu
@pytest.mark.slow
def test_the_same_command_searches_no_further(saved):
    before = (saved / "acceleration.json").read_text()
    assert exit_code(saved / "stack.py", "--top=1", "--max-trials=1", "--out", saved) == 0
    assert (saved / "acceleration.json").read_text() == before


@without_gpu
def test_a_saved_result_applies_to_other_weights(saved):
    model = warpwright.accelerate(Stack(), torch.randn(4, 32), saved=saved).module
    swapped = [module for module in model.modules() if "forward" in vars(module)]
    assert [type(module) for module in swapped] == [Norm] * 4


@without_gpu
def test_a_saved_result_is_refused_for_other_code_shapes_or_kernels(saved, tmp_path):
    for model, rows in ((Norm(eps=0.1), 4), (Stack(), 5)):
        with pytest.raises(warpwright.WarpwrightError, match="no such call"):
            warpwright.accelerate(model, torch.randn(rows, 32), saved=saved)
    edited = shutil.copytree(saved, tmp_path / "edited")
    (edited / "Norm" / "kernel.py").write_text("ModelNew = None\n")
    with pytest.raises(warpwright.WarpwrightError, match="has changed"):
        warpwright.accelerate(Stack(), torch.randn(4, 32), saved=edited)


@without_gpu
def test_a_model_at_its_floor_comes_back_unchanged():
    model = torch.nn.Linear(8, 8)
    result = warpwright.accelerate(model, {"input": torch.randn(4, 8)})
    assert result.module is model and result.speedup is None and "unchanged" in result.summary


@without_gpu
@pytest.mark.slow
def test_a_live_model_on_the_cpu_gets_kernels_and_is_not_called_checked():
    model, x = Stack(), torch.randn(4, 32)
    result = warpwright.accelerate(model, x, top=2, max_trials=1, model="none")
    assert "modules swapped" in result.summary and "NOT checked" in result.summary
    with torch.no_grad(), pytest.warns(UserWarning, match="not on a GPU"):
        torch.testing.assert_close(result.module(x), model(x))


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        (Stack, {}, "instance"),
        (Stack().requires_grad_(False), {"backward": True}, "has a gradient"),
        (Stack(), {"objective": "memory"}, "latency only"),
        (Stack(), {"only": [Norm]}, "names of classes"),
        (Stack(), {"top": 0}, "1 or more"),
        (Stack(), {"target": "sm_1"}, "no target"),
        (Stack(), {"saved": True}, "folder's path"),
        (Stack(), {"saved": "nowhere"}, "acceleration.json"),
        (Stack(), {"saved": "nowhere", "max_trials": 1}, "no search"),
    ],
)
def test_a_call_that_cannot_work_says_why(model, options, words):
    with pytest.raises(warpwright.WarpwrightError, match=words):
        warpwright.accelerate(model, torch.randn(4, 32), **options)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(["missing.py"], "missing.py"), ([MODELS, "--shape", "rows=1..8"], "one shape")],
)
def test_a_command_that_cannot_work_says_why(arguments, words, capsys):
    assert exit_code(*arguments) == 2
    assert words in capsys.readouterr().err
