"""HIP and assembly candidates before the same judge as any other."""

from pathlib import Path

import pytest

from tests.evaluator import kit
from warpwright.contract.contract import Contract, Reference
from warpwright.evaluator.backends import language_of
from warpwright.evaluator.protocol import EvaluateJob, SweepJob
from warpwright.tools.bundling import with_launcher

EXAMPLES = Path(__file__).resolve().parents[4] / "examples" / "amd"
HIP = (EXAMPLES / "row_sum_hip.py").read_text()
CONTRACT = Contract(
    reference=Reference(source=(EXAMPLES / "row_sum_task.py").read_text()), target="gfx950"
)
ASSEMBLY = '''
from torch import nn
from warpwright.hip import AmdgcnKernel

row_sum = AmdgcnKernel(r"""{}""", "row_sum", "ptr ptr u32")


class ModelNew(nn.Module):
    def forward(self, x):
        out = x.new_empty(len(x))
        row_sum(len(x), 256, x, out, x.shape[1])
        return out
'''


@pytest.fixture
def judge(executor, objdump):
    return lambda source: executor.run(
        EvaluateJob(contract=CONTRACT, source=source, language=language_of(source))
    )


@pytest.mark.parametrize(
    ("language", "deliver"),
    [
        ("hip", with_launcher),
        ("amdgcn", str),
        pytest.param("hip", str, marks=pytest.mark.slow),
        pytest.param("amdgcn", with_launcher, marks=pytest.mark.slow),
    ],
)
def test_a_kernel_that_never_ran_is_compiled_and_not_verified(judge, seeds, language, deliver):
    source = deliver(HIP if language == "hip" else ASSEMBLY.format(seeds["row_sum"]))
    assert language_of(source) == language
    found = judge(source)
    assert (found.verdict.correct, found.verdict.fault, found.timings) == (False, "unverified", {})
    assert "cannot use an AMD GPU" in found.verdict.reason
    assert [(r.name, r.target, r.shared_bytes) for r in found.resources] == [
        ("row_sum", "gfx950", 16)
    ]


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [("s_waitcnt vmcnt(0)", "", "Put `s_waitcnt vmcnt(0)`"), ("s_barrier", "s_wall", "s_wall")],
)
def test_findings_and_the_assemblers_words_come_back_for_repair(judge, seeds, old, new, says):
    verdict = judge(ASSEMBLY.format(seeds["row_sum"].replace(old, new))).verdict
    assert verdict.fault == "compile-error"
    assert says in verdict.reason


@pytest.mark.parametrize("target", ["gfx942", "sm_90"])
def test_only_an_amd_verdict_says_that_a_card_would_not_help_the_judge(executor, target):
    source = kit.kernel(forward="return launch(x, block=4096) if x.numel() > 1e6 else x * 2")
    verdict = kit.judge(
        executor, kit.task(constants="n = 1 << 24"), source, terms={"target": target}
    )
    assert verdict.fault == "unverified"
    assert ("cannot use an AMD GPU" in verdict.reason) == (target == "gfx942")


def test_launch_code_may_ask_which_amd_card_it_has(executor):
    asks = (
        "assert torch.cuda.get_device_properties(0).gcnArchName == 'gfx942'\n"
        "assert torch.cuda.get_device_capability() == (9, 4)\n"
        "assert 'MI300X' in torch.cuda.get_device_name()\n"
        "return launch(x)"
    )
    verdict = kit.judge(executor, kit.task(), kit.kernel(forward=asks), terms={"target": "gfx942"})
    assert verdict.correct, verdict.reason


def test_a_compiled_fallback_is_judged_without_a_gpu(executor):
    preamble = """
        doubled = torch.compile(lambda x: x * 2, dynamic=False)
        negated = torch.compile(lambda x: -x, dynamic=False, mode="max-autotune")
    """
    source = kit.kernel(forward="return -negated(doubled(x))", preamble=preamble)
    verdict = kit.judge(executor, kit.task(), source, fallback_cells=("default",))
    assert verdict.correct, verdict.reason


def test_each_tuning_point_is_compiled_and_checked(executor, objdump):
    points = {"default": ({"THREADS": 512}, {"THREADS": 2048})}
    sweep = executor.run(SweepJob(contract=CONTRACT, source=HIP, language="hip", points=points))
    fits, too_wide = sweep.readings["default"]
    assert (fits.error, fits.resources[0].shared_bytes) == (None, 32)
    assert "2048" in too_wide.error
