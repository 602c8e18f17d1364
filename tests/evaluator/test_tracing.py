import pytest

from tests.synthesis.harness import Case
from warpwright.evaluator.protocol import TraceJob
from warpwright.evaluator.tracing import trace

X = {"x": "randn(n, 40)"}


def traced(*args, **kwargs):
    return trace(TraceJob(contract=Case(*args, **kwargs).contract()))


def test_only_sizes_that_vary_are_symbols():
    (variant,) = traced("x * 2", X, shapes=("n=8..4096",)).variants
    assert variant.graph.inputs[0].type.shape == ("n", 40)
    assert variant.sizes == {"n=4096": {"n": 4096}, "n=8": {"n": 8}}


def test_a_size_of_one_shares_the_general_graph():
    assert len(traced("x.softmax(-1)", X, shapes=("n=1..64",)).variants) == 1


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        ("Linear(40, 8)", "2, n, 40"),
        ("Conv2d(3, 4, 3)", "n, 3, 8, 8"),
        ("MaxPool1d(3, 2, 1)", "2, 3, n"),
    ],
)
def test_a_layer_serves_its_whole_range(layer, shape):
    result = traced(
        "self.layer(x)", {"x": f"randn({shape})"}, f"self.layer = nn.{layer}", ("n=4..99",)
    )
    assert [variant.graph.guards for variant in result.variants] == [()]


def test_a_slice_that_may_be_cut_short_is_guarded():
    long, short = traced("x[:50] * 2", X, shapes=("n=8..99",)).variants
    assert (long.graph.types()[long.graph.outputs[0]].shape, long.graph.guards) == (
        (50, 40),
        ("n >= 50",),
    )
    assert short.graph.types()[short.graph.outputs[0]].shape == ("n", 40)


def test_a_branch_on_a_size_gives_guarded_variants():
    large, small = traced("x + 1 if x.shape[0] > 100 else x * 2", X, shapes=("n=8..4096",)).variants
    assert [eval(large.graph.guards[0], {"n": n}) for n in (100, 101)] == [False, True]
    assert [node.family for node in small.graph.nodes] == ["mul"]


def test_a_size_that_is_divided_becomes_a_multiple():
    case = ("x.view(3, -1, 16).sum(-1)", {"x": "randn(3, n)"})
    (variant,) = traced(*case, shapes=("n=64", "n=96")).variants
    assert variant.graph.inputs[0].type.shape == (3, "n_by_16 * 16")
    assert variant.sizes["n=96"] == {"n_by_16": 6}


def test_attributes_that_were_read_are_recorded():
    init = "self.scale, self.unused, self.count = 0.5, 7.0, n"
    (variant,) = traced("x * self.scale + self.count", X, init, ("n=4", "n=9")).variants
    assert variant.graph.assumed == {"self.scale": "0.5"}
    assert variant.graph.integers == {"self.count": "n"}


def test_changes_in_place_become_mutations():
    (variant,) = traced("x.relu_()", X).variants
    assert variant.graph.mutations == {"x": variant.graph.outputs[0]}


def test_parameters_are_reached_as_forward_would():
    (variant,) = traced("self.net(x)", X, "self.net = nn.Sequential(nn.Linear(40, 4))").variants
    assert [value.access for value in variant.graph.inputs] == [
        "x",
        "self.net[0].weight",
        "self.net[0].bias",
    ]


@pytest.mark.parametrize(
    ("body", "cause"),
    [("x * x.sum().item()", "reads a tensor's value"), ("x[x > 0] * 2", "depends on the data")],
)
def test_what_depends_on_values_is_named(body, cause):
    result = traced(body, X)
    assert not result.variants
    assert cause in result.failure


def test_the_librarys_attention_multiplies_in_the_type_of_its_inputs():
    inputs = dict.fromkeys("qkv", "randn(2, 2, n, 16, dtype=bfloat16)")
    (variant,) = traced("F.scaled_dot_product_attention(q, k, v, is_causal=True)", inputs).variants
    products = [node.type.dtype for node in variant.graph.nodes if node.op.startswith("bmm")]
    assert products == ["bfloat16"] * 2
