import pytest
import torch

from tests.graph.scripted import ScriptedAuthor, context, finished, kernel
from warpwright.contract.candidate import Draft
from warpwright.graph.screening import compile_error

NOTHING_TO_TUNE = """import torch
import triton
import triton.language as tl


@triton.jit
def clear(out):
    tl.store(out, VALUE)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        clear[(1,)](out)
        return out
"""


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_away_from_its_gpu_a_draft_is_sent_back_only_if_it_does_not_compile(store, executor):
    author = ScriptedAuthor(kernel(100))
    away = context(store, author, gpu=executor, run_id=finished(store, author).run.id)

    def fault(value):
        draft = Draft(source=NOTHING_TO_TUNE.replace("VALUE", value))
        return compile_error(away, away.situation(), draft)

    assert fault("0.0") is None
    assert "typo is not defined" in fault("typo")
