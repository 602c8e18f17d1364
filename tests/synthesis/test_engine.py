import pytest
import torch

from tests.synthesis import harness
from tests.synthesis.cases import ALL
from tests.synthesis.cases.attention import MASKS
from tests.synthesis.cases.inputs import X, heads
from tests.synthesis.cases.updates import UPDATES
from tests.synthesis.harness import Case
from warpwright.contract.contract import Constraints, Tolerance
from warpwright.evaluator.protocol import TraceJob
from warpwright.evaluator.source import run_module
from warpwright.evaluator.task import Task
from warpwright.evaluator.tracing import trace
from warpwright.synthesis.engine import propose
from warpwright.synthesis.lowering.builder import Strategy
from warpwright.synthesis.lowering.lower import lower
from warpwright.synthesis.rewrites import rewritten


def directions(name, **fields):
    return list(harness.drafts(ALL[name][0].contract(**fields)))


def test_a_long_row_is_shared_unless_atomics_are_forbidden():
    assert directions("long row: softmax")[0] == "cooperative-rows"
    strict = Constraints(no_atomics=True)
    assert "cooperative-rows" not in directions("long row: softmax", constraints=strict)


def test_a_scaled_softmax_keeps_its_scores_rounded():
    scaled, plain = (
        harness.drafts(ALL[f"long row: {n}"][0].contract()) for n in ("softmax", "softmax by hand")
    )
    assert all("enable_fp_fusion=False" in draft.source for draft in scaled.values())
    assert not any("enable_fp_fusion" in draft.source for draft in plain.values())


def test_the_strict_policy_leaves_no_product_to_the_library():
    assert directions("product: epilogue") == ["fused-product", "fused-elementwise+library"]
    assert directions("product: epilogue", constraints=Constraints(libraries="none")) == [
        "fused-product"
    ]


def test_only_the_products_that_gain_by_fusion_are_generated_first(interpret):
    weights = dict.fromkeys("bc", "randn(264, 72, dtype=float16) / 16")
    inputs = {"a": "randn(70, 264, dtype=float16)"} | weights
    outcome = interpret(Case("(F.silu(a @ b) * (a @ c)) @ b.T", inputs))
    assert outcome.first == "fused-product+some-library"
    source = outcome.sources[outcome.first]
    assert (source.count("tl.dot("), source.count("aten.mm")) == (2, 1)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("attention: grouped heads with computed keys", "(4, n, 32)"),
        ("product: computed operand, shared by a batch", "(1, 24, 40)"),
    ],
)
def test_a_computed_operand_is_stored_once_and_as_its_source_lies(name, shape):
    draft = next(iter(harness.drafts(ALL[name][0].contract()).values()))
    assert f"operand = torch.empty({shape}," in draft.source


@pytest.mark.parametrize("name", ["nearest of a few, for many", "a small vocabulary, for many"])
def test_a_small_operand_stays_on_chip_only_for_many_rows(name):
    assert directions(f"product: {name}")[:2] == ["resident-columns", "reduced-product"]
    assert "resident-columns" not in directions("product: entropy of logits")


@pytest.mark.parametrize("name", ["a loss over all of it", "its largest size"])
def test_a_product_that_is_reduced_whole_is_never_stored(name):
    assert directions(f"product: {name}")[0] == "reduced-product"


def test_plain_attention_also_meets_the_librarys_own():
    library = "scaled-dot-product-attention"
    assert directions("attention: causal")[-1] == library
    assert library not in directions("attention: added mask")
    assert library not in directions("attention: causal", constraints=Constraints(libraries="none"))


@pytest.mark.parametrize("name", MASKS)
def test_masked_tiles_are_skipped(name):
    contract = ALL[f"attention: masked by {name}"][0].contract()
    assert "last = tl.cdiv(300," not in harness.drafts(contract)["streamed-attention"].source


@pytest.mark.parametrize("name", ["entropy", "divergence", "soft labels", "smoothed labels"])
def test_sums_weighted_by_a_softmax_share_its_pass(name):
    first, draft = next(iter(harness.drafts(ALL[f"long row: {name}"][0].contract()).items()))
    assert first == "weighted-statistics"
    assert "Pass 2" not in draft.source


def largest_error(contract):
    """Of the first direction's only result, against fp64."""
    module = harness.load(next(iter(harness.drafts(contract).values())).source)
    task = Task(contract.reference, contract.cells[0])
    inputs = task.inputs(seed=1)
    (truth,) = harness.in_double(task.model(), inputs).values()
    return float((module.ModelNew()(*inputs) - truth).abs().max())


@pytest.mark.parametrize(
    "terms",
    [
        "F.kl_div(x.log_softmax(-1), y.softmax(-1), reduction='none')",
        "F.kl_div(x.log_softmax(-1), y.log_softmax(-1), reduction='none', log_target=True)",
        "x.softmax(-1) * (x.softmax(-1).log() - y.softmax(-1).log())",
    ],
)
def test_a_small_divergence_is_not_lost_in_the_rounding_of_two_logarithms(interpreter, terms):
    inputs = dict.fromkeys("xy", "randn(24, 9001) / 300")
    contract = Case(f"({terms}).sum(-1)", inputs).contract()
    assert interpreter.submit(largest_error, contract).result() < 2**-21  # half a unit of log 9001


@pytest.mark.parametrize("name", ["reduction: bottom k", "long row: least k, among NaN"])
def test_keys_for_the_least_k_are_not_negated(name):
    """ptxas can lose the negation, which no run on the CPU would show."""
    for draft in harness.drafts(ALL[name][0].contract()).values():
        assert "~_ordered(" in draft.source
        assert "-_ordered(" not in draft.source


@pytest.mark.parametrize("name", [name for name in UPDATES if name != "read beforehand"])
def test_a_small_write_leaves_the_rest_of_its_tensor_alone(name):
    (variant, *_) = trace(TraceJob(contract=UPDATES[name][0].contract())).variants
    sizes = next(iter(variant.sizes.values()))
    program = lower(variant.graph, sizes, Strategy())
    ((target, holder),) = program.mutations.items()
    written = sum(step.rows.at(sizes) for step in program.steps if target in step.writes)
    assert holder == target
    assert 0 < written <= target.numel.at(sizes) / 2


def written_at(contract, places):
    module = harness.load(next(iter(harness.drafts(contract).values())).source)
    return module.ModelNew()(torch.zeros(8, 4), torch.tensor(places))[:, 0].nonzero().tolist()


def test_an_index_outside_its_tensor_writes_nothing(interpreter):
    case = Case("c[p] = 1.0\nreturn c", {"c": "randn(8, 4)", "p": "arange(3)"})
    assert interpreter.submit(written_at, case.contract(), [8, -3, -9]).result() == [[5]]


@pytest.mark.parametrize("name", ["the filters", "transposed filters"])
def test_a_pooled_convolution_is_never_computed_in_full(name):
    contract = ALL[f"product: pooling moved into {name}"][0].contract()
    graph = rewritten(trace(TraceJob(contract=contract)).variants[0].graph)
    assert not any(node.family.startswith("avg_pool") for node in graph.nodes)


@pytest.mark.parametrize("bias", [False, True])
def test_laying_out_a_library_convolution_is_an_incumbent_and_no_kernel_of_ours(bias):
    init = f"self.conv = nn.Conv2d(8, 16, 3, bias={bias})"
    contract = Case("self.conv(x)", {"x": "randn(2, 8, 9, 9)"}, init).contract(
        tolerance=Tolerance()
    )
    kinds = {d.id: d.kind for d in propose(trace(TraceJob(contract=contract)), contract, 8)}
    assert (kinds["fused-elementwise+channels-last"] == "library") != bias


def test_a_free_width_that_is_too_wide_for_attention_is_two_products():
    inputs = {"x": "randn(64, 32)", "a": "randn(32, 64)", "b": "randn(64, n)"}
    contract = Case("(x @ a).relu() @ b", inputs, shapes=("n=512", "n=32")).contract()
    assert next(iter(harness.drafts(contract))) == "fused-product"


def test_a_tf32_convolution_follows_pytorchs_switch(monkeypatch):
    case = Case("self.conv(x)", {"x": "randn(2, 8, 9, 9)"}, "self.conv = nn.Conv2d(8, 16, 3)")
    source = harness.drafts(case.contract(tolerance=Tolerance()))["fused-product"].source
    module = run_module(source, "kernel.py")
    module._fits = lambda *_: True  # on the CPU too
    module._launch = lambda *_: "ours"
    model, x = module.ModelNew(), torch.randn(2, 8, 9, 9)
    with torch.no_grad():
        for allowed in (True, False):
            monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", allowed)
            assert isinstance(model(x), str) == allowed


def test_constant_queries_are_served_without_the_attention_kernel(interpret):
    inputs = heads("4, 20, 32", "4, 900, 32", "4, 900, 32", dtype="float32")
    outcome = interpret(Case("(torch.ones_like(q) @ k.mT / 9).softmax(-1) @ v", inputs))
    assert "fused-product" in outcome.launches


def test_an_unknown_operator_costs_one_boundary(interpret):
    outcome = interpret(Case("(x * 2).tanh().sort(-1)[0].softmax(-1)", X))
    assert outcome.library[outcome.first] == ("sort",)
    assert outcome.launches[outcome.first] == 2


def test_a_complex_input_is_only_viewed_by_the_library(interpret):
    inputs = {"x": "randn(n, 20, 2)", "turn": "randn(9, 20, dtype=torch.complex64)"}
    outcome = interpret(Case("torch.view_as_real(torch.view_as_complex(x) * turn[:n])", inputs))
    assert outcome.library[outcome.first] == ("view_as_real",)
    assert outcome.launches[outcome.first] == 1


def test_a_loop_that_mixes_its_state_is_still_right(interpret):
    body = """
        h, states = x[0], []
        for t in range(5):
            h = (h.flip(0) * x[t]).tanh()
            states.append(h)
        return torch.stack(states)
    """
    assert interpret(Case(body, X)).launches


def test_a_loop_may_sum_a_single_number(interpret):
    assert interpret(Case("torch.stack([x[t, 0].sum(-1).sin() for t in range(5)])", X)).launches


@pytest.mark.parametrize("keys", ["x > 0", "(x > 0).int()"])
def test_a_sort_of_integers_keeps_the_order_of_its_ties(interpret, keys):
    outcome = interpret(Case(f"({keys}).argsort(-1, descending=True)[:, :5]", X))
    assert outcome.library[outcome.first] == ("sort",)


@pytest.mark.parametrize(
    "weights", ["(w / w.sum(-1, True)).half()", "(s / 5).softmax(-1).to(torch.float8_e5m2).half()"]
)
def test_weights_are_narrowed_where_the_reference_narrows_them(interpret, weights):
    inputs = heads(*["2, 70, 32"] * 3, dtype="float32") | {"v": "randn(2, 70, 32).half()"}
    assert interpret(Case(f"s = q @ k.mT\nw = s.exp()\nreturn {weights} @ v", inputs)).launches


@pytest.mark.parametrize(
    "step",
    [
        "x = (x.roll(1, 0) + x.roll(-1, 0) + x.roll(1, 1) + x.roll(-1, 1)) / 4",
        "a, b = x.view(-1, 2, 2 ** (t % 5)).unbind(1); x = torch.cat([a + b, a - b], 1).view_as(x)",
        "x[:, t + 1] += x[:, t].roll(1)",
    ],
    ids=["stencil", "butterfly", "assignment"],
)
def test_repeated_mixing_does_not_multiply_the_work(interpret, step):
    outcome = interpret(Case(f"for t in range(7): {step}\nreturn x", {"x": "randn(n, 32)"}))
    assert outcome.sources[outcome.first].count("tl.load") < 1000


def test_every_starting_point_is_right(interpret):
    for name in ("reduction: group norm", "product: deep", "attention: added mask"):
        assert interpret(ALL[name][0], points=8).launches


@pytest.mark.parametrize(
    "change",
    [
        lambda model, x: x[:, :30],
        lambda model, x: x.double(),
        lambda model, x: x.requires_grad_(),
        lambda model, x: setattr(model, "scale", 3.0) or x,
        lambda model, x: x[:0],
    ],
    ids=["shape", "dtype", "gradients", "attribute", "empty"],
)
def test_a_call_outside_the_contract_goes_to_the_reference(change):
    case = Case("x * self.scale", X, "self.scale = 2.0", ("n=2..9",))
    (draft,) = harness.drafts(case.contract()).values()
    module = run_module(draft.source, "kernel.py")
    module._launch = lambda *_: "launched"
    model, x = module.ModelNew(), torch.empty(4, 40, device="meta")
    assert model(x) == "launched"
    assert isinstance(model(change(model, x)), torch.Tensor)


def served(case):
    """The file's model, with a launcher that only says that it was called."""
    module = run_module(next(iter(harness.drafts(case.contract()).values())).source, "kernel.py")
    module._launch = lambda *_: "launched"
    return module.ModelNew().to("meta")


ROWS = torch.empty(5, 40, device="meta")


@pytest.mark.parametrize(
    "body",
    [
        "x - x.mean(0) if x.shape[0] > 1 else x",
        "(x * 2).squeeze()",
        "x[:2].sum(0)",
        "x / max(x.shape[0] - 1, 1)",
    ],
)
def test_one_row_goes_to_the_reference_where_it_is_special(body):
    model = served(Case(body, X, shapes=("n=4..9",)))
    assert model(ROWS) == "launched"
    assert isinstance(model(ROWS[:1]), torch.Tensor)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.net.append(torch.nn.Tanh()),
        lambda model: model.net.pop(1),
        lambda model: model.net.__setitem__(0, torch.nn.ReLU()),
        lambda model: model.net[0].register_forward_hook(lambda *_: None),
        lambda model: setattr(model.config, "eps", 0.5),
    ],
    ids=["longer", "shorter", "other class", "hook", "configuration"],
)
def test_a_changed_model_goes_to_the_reference(change):
    init = "import types; self.config = types.SimpleNamespace(eps=0.1); "
    init += "self.net = nn.Sequential(nn.GELU(), nn.Linear(40, 4))"
    model = served(Case("self.net(inputs) + self.config.eps", {"inputs": "randn(n, 40)"}, init))
    with torch.no_grad():
        assert model(ROWS) == "launched"
        change(model)
        assert isinstance(model(ROWS), torch.Tensor)


def test_an_overwritten_input_must_not_overlap_another():
    model = served(Case("x.add_(1)\nreturn x * y", X | {"y": "randn(n, 40)"}))
    both = torch.empty(10, 40, device="meta")
    assert model(both[:5], both[5:]) == "launched"
    assert isinstance(model(both[:5], both[4:9]), torch.Tensor)


def test_a_cloned_result_has_its_own_memory():
    (draft,) = harness.drafts(Case("s = x.sum(1)\nreturn s, s.clone()", X).contract()).values()
    assert draft.source.count("torch.empty(") == 2


@pytest.mark.parametrize("cut", ["[1:]", "[:5]"])
def test_a_batch_that_is_repeated_and_cut_is_read_within_bounds(interpret, cut):
    inputs = {"x": "randn(5, 70, 40)", "w": "randn(3, 40, 24)"}
    assert interpret(Case(f"(x @ w.repeat_interleave(2, 0){cut}).tanh()", inputs)).launches
