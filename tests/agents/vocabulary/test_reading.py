import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.agents.vocabulary.tasks import constants_of, instantiate, load
from warpwright.agents.vocabulary import understand
from warpwright.contract.errors import RequestError
from warpwright.contract.shapes import SizeRange

SUITE = Path(__file__).parents[3] / "benchmarks" / "suite"


def tensors(source):
    """The shapes and dtypes of what a task takes and gives, and the number of its weights."""
    with torch.device("meta"):
        model, inputs = instantiate(load(source))
        outputs = model(*inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    weights = sum(parameter.numel() for parameter in model.parameters())
    return [(tensor.shape, tensor.dtype) for tensor in (*inputs, *outputs)], weights


@pytest.mark.parametrize(
    "entry", json.loads((SUITE / "suite.json").read_text()), ids=lambda e: e["task"]
)
def test_each_request_of_the_suite_gives_the_tensors_of_its_task(entry):
    assert tensors(understand(entry["request"]).reference.source) == tensors(
        (SUITE / entry["task"]).read_text()
    )


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("4k x 4096", {"tokens": 4096, "hidden": 4096}),
        ("8192×4096", {"tokens": 8192, "hidden": 4096}),
        ("16,384 by 11,008", {"tokens": 16384, "hidden": 11008}),
        ("shape (8,128,256)", {"batch": 8, "seq": 128, "hidden": 256}),
        ("batch 4 seq 2048 hidden 512", {"batch": 4, "seq": 2048, "hidden": 512}),
        ("4 rows 2048 columns", {"rows": 4, "columns": 2048}),
        ("512 tokens x 768 hidden", {"tokens": 512, "hidden": 768}),
        ("batch_size=32, d_model=1024", {"batch": 32, "hidden": 1024}),
        ("rows of 1.5k elements", {"tokens": 8192, "columns": 1536}),
        ("a batch of 64 and a vocabulary of 32000 tokens", {"batch": 64, "vocab": 32000}),
        ("hidden 4096, 16 tokens", {"tokens": 16, "hidden": 4096}),
        ("8192 rows of 1024 floats", {"rows": 8192, "hidden": 1024}),
        ("bs1e3, dim64", {"batch": 1000, "hidden": 64}),
        ("a single token", {"tokens": 1, "hidden": 4096}),
        ("2^20 elements", {"count": 2**20}),
        ("1e8 floats", {"count": 10**8}),
        ("as in Llama 3 70B", {"tokens": 8192, "hidden": 8192}),
    ],
)
def test_sizes_as_people_write_them(words, expected):
    assert constants_of(understand(f"ReLU, {words}").reference.source) == expected


@pytest.mark.parametrize(
    ("words", "labels", "span"),
    [
        ("hidden size 4096, 64 to 16384 tokens", [16384, 1024, 64], (64, 16384)),
        ("between 4 and 64 tokens", [64, 16, 4], (4, 64)),
        ("tokens=1..4k", [4096, 64, 1], (1, 4096)),
        ("up to 100 tokens", [100, 10, 1], (1, 100)),
        ("7-8 tokens", [8, 7], (7, 8)),
        ("hidden 4096, 1, 512 or 16 tokens", [512, 16, 1], None),
    ],
)
def test_cells_come_largest_first_and_a_range_has_both_ends_and_a_middle(words, labels, span):
    understood = understand(f"RMSNorm, {words}")
    assert [cell.label for cell in understood.cells] == [f"tokens={n}" for n in labels]
    assert understood.ranges == (
        (SizeRange(name="tokens", low=span[0], high=span[1]),) if span else ()
    )
    assert constants_of(understood.reference.source) == {"tokens": labels[0], "hidden": 4096}


def test_lists_multiply_but_whole_shapes_do_not():
    assert len(understand("softmax, batch 1 and 8, hidden 64 and 128").cells) == 4
    labels = [cell.label for cell in understand("softmax on 4x8 and 64x2").cells]
    assert labels == ["hidden=2,tokens=64", "hidden=8,tokens=4"]


@pytest.mark.parametrize(
    ("words", "dtype"),
    [
        ("in half precision", torch.float16),
        ("BF16", torch.bfloat16),
        ("torch.float32", torch.float32),
        ("in double precision", torch.float64),
        ("fp16 with fp32 accumulation", torch.float16),
    ],
)
def test_dtypes_as_people_write_them(words, dtype):
    assert {
        found for _, found in tensors(understand(f"LayerNorm {words}").reference.source)[0]
    } == {dtype}


def test_what_was_left_open_is_listed_and_what_was_said_is_not():
    vague = " ".join(understand("layernorm then gelu").assumptions)
    for choice in ("LayerNorm, then GELU", "bfloat16", "hidden = 4096", "eps", "a bias", "exact"):
        assert choice in vague
    exact = understand("affine layernorm, eps 1e-6, fp16, 8 x 64").assumptions
    assert exact == ("Of the inputs, x is tokens x hidden.",)


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("", "names no operation"),
        ("make it faster", "names no operation"),
        ("RMSNorm and a Fourier transform", "'fourier transform'"),
        ("layrenorm", "Did you mean LayerNorm"),
        ("softmax then dropout", "'dropout' is not deterministic"),
        ("softmax without exp", "'without'"),
        ("relu or gelu", "'or'"),
        ("matmul with activation", "'activation'"),
        ("add one", "'one'"),
        ("softmax in int4", "'int4'"),
        ("layernorm over the first dimension", "'first dimension'"),
        ("rmsnorm in place", "'place'"),
        ("rmsnorm after", "'after'"),
        ("rmsnorm on a 2 GB tensor", "'2 gb'"),
        ("rmsnorm, 128 experts, 8 centroids", "'8 centroids' fits no size"),
        ("rmsnorm, -5 tokens", "'-5 tokens'"),
        ("rmsnorm, 0 tokens", "'0' cannot be a size"),
        ("rmsnorm, 4096 to 64 tokens", "falls"),
        ("rmsnorm, 8 x 64, hidden 128", "'hidden 128' fits no size"),
        ("rmsnorm, hidden 64, hidden 128", "one size twice"),
        ("rmsnorm, 1e9 x 1e9", "must fit on a GPU"),
        ("rmsnorm in fp16 and bf16", "several dtypes"),
        ("layernorm with bias and without bias", "both with and without bias"),
        ("softmax with temperature 0", "cannot be 0"),
        ("groupnorm with 32 groups, 100 channels", "32 groups must divide"),
        ("quantise in groups of 128, hidden 128 to 4096", "hidden = 724"),
        ("linear 8 to 16, relu, linear 32 to 8", "must fit its input"),
        ("matmul of 4x5 by 6x7", "cannot be multiplied"),
        ("a @ b, 4x5 by 6x7", "cannot be multiplied"),
        ("linear, 4x5 by 5x7", "is two shapes"),
        ("linear then matmul of 4x5 by 5x7", "comes before it"),
        ("quantise then relu", "cannot put ReLU after quantise"),
        ("softmax over dim 3", "cannot run along that axis"),
        ("bessel(x) * y", "'bessel' is not understood"),
        ("h[t] = h[t-2] + x[t]", r"h\[t - 2\]"),
        ("rmsnorm and x * y", "not clear how"),
        ("scale by the max", "not clear how"),
        ("multiply by the softmax", "not clear what"),
        ("relu " * 500, "limit is 2000"),
    ],
)
def test_a_request_that_is_not_wholly_understood_is_refused_by_name(words, named):
    with pytest.raises(RequestError, match=named) as refusal:
        understand(words)
    assert refusal.value.mend and refusal.value.exit_code == 2


def test_it_needs_no_torch():
    code = (
        "import sys, warpwright.agents.vocabulary as v; v.understand('relu'); "
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_and_lists_shapes_beside_a_formula():
    cells = understand("x @ w.T, 1x64 and 32x64").cells
    assert [cell.label for cell in cells] == ["m=32", "m=1"]
