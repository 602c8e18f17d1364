from pathlib import Path

import pytest

from tests.graph.scripted import SMALL, TASK, kernel
from warpwright.contract.errors import InputError
from warpwright.contract.readings import Machine
from warpwright.service.checking import check_job, with_kernel
from warpwright.service.submission import Submission

EXAMPLES = Path(__file__).parents[2] / "examples"


def job_for(source, **terms):
    return check_job(with_kernel(Submission(task=TASK, **terms).to_request(), source), Machine())


@pytest.mark.parametrize(
    ("path", "language", "target"),
    [
        ("own_kernel/kernel.py", "triton", "sm_90"),
        ("cuda/softmax.py", "cuda", "sm_90"),
        ("amd/row_sum_hip.py", "hip", "gfx950"),
    ],
)
def test_the_file_tells_its_language_and_so_its_target(path, language, target):
    job = job_for((EXAMPLES / path).read_text())
    assert (job.language, job.contract.target) == (language, target)


def test_bare_cuda_is_told_where_to_go_and_broken_python_is_left_to_the_judge():
    with pytest.raises(InputError, match="--start-from"):
        job_for((EXAMPLES / "cuda/column_norms.cu").read_text())
    assert job_for("def (").source == "def ("


def test_a_delivered_file_may_fall_back_only_where_it_says_so():
    source = kernel(1) + f"FALLBACKS = {{{SMALL!r}: 'eager', 'rows=1': 'eager'}}\n"
    assert job_for(source, shapes=("default", SMALL)).fallback_cells == (SMALL,)
    assert job_for(kernel(1) + "FALLBACKS = every()\n").fallback_cells == ()
