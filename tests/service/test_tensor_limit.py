import pytest

from warpwright.contract.errors import InputError
from warpwright.service.submission import Submission
from warpwright.service.tensor_limit import check_spelled

LIMIT = 4000


def request(inputs, constants="rows = 10\nwide = 2 * rows", **fields):
    task = f"import torch\n{constants}\ndef get_inputs():\n    return [torch.ones(1), {inputs}]\n"
    return Submission(task=task, **fields).to_request()


@pytest.mark.parametrize(
    ("asked", "size"),
    [
        (request("torch.randn(rows, 101)"), "4,040"),
        (request("torch.rand((wide, 101), dtype=torch.bfloat16)"), "4,040"),
        (request("torch.zeros(wide)", shapes=("rows=8..1000",)), "8,000"),
        (Submission(request="GELU over 64 x 1000 in fp16").to_request(), "128,000"),
    ],
)
def test_a_size_that_the_text_shows_is_refused(asked, size):
    with pytest.raises(InputError, match=f"takes {size} bytes"):
        check_spelled(asked, LIMIT)


@pytest.mark.parametrize(
    "asked",
    [
        request("torch.randn(rows, 100)"),
        request("torch.randn(rows, 400, dtype=KIND)"),
        request("torch.randn(rows, 4000)[:, :2].clone()"),
        request("torch.randn(rows)", "rows = 10**9\nif True:\n    rows = 4"),
        request("torch.randn(rows)", "rows = 99999", shapes=("rows=4",)),
        request("torch.randn(rows)", "rows = 99999", request="rows 4"),
        request("torch.randn(rows // 0, 9**9**9**9)"),
        request("torch.randn("),
        Submission(request="Something that only a model could read").to_request(),
    ],
)
def test_what_may_fit_is_left_to_the_run(asked):
    assert check_spelled(asked, LIMIT) is None
