import pytest

from tests.synthesis.harness import Case
from warpwright.analysis.roofline import floor_us, work
from warpwright.analysis.structure import features, fingerprint
from warpwright.contract.readings import Ceilings
from warpwright.evaluator.protocol import TraceJob
from warpwright.evaluator.tracing import trace

CEILINGS = Ceilings(
    bytes_per_second=1e9, matmul_flops_per_second={"float32": 1e9, "tf32": 8e9}, measured=True
)


def traced(body, **inputs):
    return trace(TraceJob(contract=Case(body, inputs).contract()))


def test_fusion_saves_the_intermediates():
    needed = work(traced("(x + y).relu()", x="randn(1000)", y="randn(1000)"), "default")
    assert (needed.min_bytes, needed.reference_bytes) == (12_000, 20_000)
    assert floor_us(needed, CEILINGS) == pytest.approx(12)


def test_a_gather_needs_only_the_rows_that_it_picks():
    needed = work(
        traced("F.embedding(i, t)", t="randn(1000, 8)", i="randint(0, 9, (2,))"), "default"
    )
    assert needed.min_bytes == 2 * 8 + 2 * (2 * 8 * 4)


def test_a_product_is_bound_by_its_rate():
    needed = work(traced("a @ b", a="randn(100, 200)", b="randn(200, 300)"), "default")
    assert needed.matmul_flops == 12_000_000
    assert floor_us(needed, CEILINGS, "all") == pytest.approx(1_500)
    assert floor_us(needed, CEILINGS, "convolutions") == pytest.approx(3 * 1_500)
    without_tf32 = CEILINGS.model_copy(update={"matmul_flops_per_second": {"float32": 1e9}})
    assert floor_us(needed, without_tf32, "all") == pytest.approx(12_000)


@pytest.mark.parametrize(
    "body",
    [
        "F.scaled_dot_product_attention(q, q, q, is_causal=True)",
        "i = arange(512)\nreturn (q @ q.mT).masked_fill(i > i[:, None], -math.inf).softmax(-1) @ q",
    ],
)
def test_a_causal_mask_halves_the_work(body):
    needed = work(traced(body, q="randn(1, 1, 512, 16)"), "default")
    assert needed.matmul_flops == pytest.approx(2 * 512 * 512 * 16, rel=0.02)


def test_structure_ignores_names_and_sizes():
    one, renamed, other = (
        result.variants[0].graph
        for result in (
            traced("(x * 2).softmax(-1)", x="randn(4, 8)"),
            traced("(y * 3).softmax(-1)", y="randn(9, 100)"),
            traced("(x + 2).softmax(-1)", x="randn(4, 8)"),
        )
    )
    assert fingerprint(one) == fingerprint(renamed) != fingerprint(other)
    assert features(one)["reduction"] == 1


@pytest.mark.parametrize(
    ("body", "rows"),
    [
        ("c[5:7] = x\nreturn c", 2 + 2),
        ("c.view(10, 100, 8)[3][i] = x\nreturn c", 2 + 2),
        ("c[5:7] = x\nreturn c[:9] * 2", 2 + 2 + 9 + 9),
        ("c[5:7] = x\nreturn c.sum(0)", 2 + 1000 + 1),
        ("return c.slice_scatter(x, 0, 5, 7)", 2 + 1000 + 1000),
    ],
)
def test_a_write_into_a_part_of_an_input_needs_only_that_part(body, rows):
    graph = traced(body, c="randn(1000, 8)", x="randn(2, 8)", i="arange(2)")
    indices = 2 * 8 * ("[i]" in body)
    assert work(graph, "default").min_bytes == rows * 8 * 4 + indices
