import threading

import pytest

from tests.agents.modelled.bench import design, edit, idea, scaled, whole
from tests.graph.scripted import kernel, request
from warpwright.agents.modelled.progress import trial_line
from warpwright.agents.models.provider import Reply
from warpwright.contract.shapes import SizeRange
from warpwright.graph.trial import Judged
from warpwright.tools.tuner import Tuned


def test_the_model_is_not_asked_when_the_built_in_kernel_is_at_the_floor(bench):
    bench.builtin(kernel(101))
    script = bench.script()
    assert bench.run().outcome.stop == "floor"
    assert script.prompts == []


def test_a_first_version_then_edits_reach_the_floor(bench):
    script = bench.script(implementer=[whole(200), edit("us=200", "us=150"), scaled(0.68)])
    ledger = bench.run()
    assert [(c.origin, c.parent, c.cost) for c in ledger.candidates] == [
        ("builtin", None, 300), ("model", None, 200), ("model", 2, 150), ("model", 3, 102),
    ]  # fmt: skip
    assert ledger.candidates[2].change == "Load wider"
    assert sum(c.spend.tokens for c in ledger.candidates) == ledger.spend.tokens > 0

    first, _, last = script.asked("implementer")
    assert first.prefix == last.prefix
    assert "The plan of Fuse it" in first.body
    assert last.text.count("class ModelNew(torch") == 1
    assert "us=150" in last.body
    assert "us=200" not in last.body
    assert "150 us (floor 100 us)" in last.body
    assert "Load wider (1.33x)" in last.body


def test_repairs_edit_the_faulty_draft_and_belong_to_its_trial(bench):
    replies = [whole(100, fault="wrong"), edit("absent", "x"), edit(" wrong'", " '", "Mend")]
    script = bench.script(implementer=replies)
    trial = bench.run().candidates[-1]
    assert (trial.number, trial.repairs, trial.kept, trial.change) == (
        2,
        2,
        True,
        "A first version",
    )
    _, second, third = script.asked("implementer")
    assert "failed: Wrong values." in second.body
    assert "Wrong values." in third.body
    assert "'absent' is not in the file" in third.body


def test_a_third_fault_is_a_reject(bench):
    script = bench.script(implementer=[whole(n, fault="wrong") for n in (101, 102, 103)])
    ledger = bench.run(request(max_trials=2))
    assert (ledger.candidates[-1].kept, len(script.asked("implementer"))) == (False, 3)


def test_the_prompt_does_not_grow_over_fifty_trials(bench):
    bench.gpu.incumbent_us["default"] = 9000.0
    bench.builtin(kernel(8000))
    steps = [scaled(0.95), scaled(1.1), scaled(1.2)] * 17
    script = bench.script(implementer=[whole(5000), *steps])
    bench.run(request(max_trials=51))
    sizes = [len(prompt.text) for prompt in script.asked("implementer")]
    assert len(sizes) == 50
    assert max(sizes[4:]) <= 1.2 * sizes[4]


@pytest.mark.parametrize(
    ("reply", "stop", "words"),
    [
        ("Bananas are a kind of sonnet.", "model", "no usable kernel"),
        (Reply("truncated", whole(100)[:40]), "model", "cut off"),
        (Reply("ok", ""), "model", "was empty"),
        (Reply("refused", detail="policy"), "model", "declined to answer (policy)"),
        (Reply("bad-key"), "model", "did not accept the key"),
        (Reply("context-overflow"), "model", "too little context"),
        ("Bananas. " * 400, "spend", "budget of 12,000 tokens"),
    ],
)
def test_a_model_that_fails_leaves_the_built_in_result(bench, reply, stop, words):
    bench.script(algorithmist=[reply], implementer=[reply])
    ledger = bench.run(request(max_tokens=12_000))
    assert ledger.outcome.stop == stop
    assert words in ledger.outcome.stop_reason
    assert [choice.candidate for choice in ledger.outcome.choices] == [1]
    assert ledger.spend.tokens <= 12_000


def test_a_fan_out_writes_directions_side_by_side_and_repairs_only_the_faulty(bench):
    together = threading.Barrier(3, timeout=30)

    def reply(prompt):
        if "failed:" in prompt.body:
            return edit(" wrong'", " '")
        together.wait()
        if "Direction: A" in prompt.body:
            return whole(101, fault="wrong")
        return whole(200 if "Direction: B" in prompt.body else 250)

    script = bench.script(algorithmist=[design(*map(idea, "ABC"))], implementer=[reply])
    ledger = bench.run(fan_out=3)
    trials = {c.direction: (c.number, c.repairs, c.kept) for c in ledger.candidates[1:]}
    assert trials == {"a": (2, 1, True), "b": (3, 0, True), "c": (4, 0, False)}
    assert len(script.asked("implementer")) == 4
    assert ledger.best.number == 2


def test_a_fan_out_keeps_to_the_trial_budget_and_judges_what_was_paid_for(bench):
    def reply(prompt):
        return Reply("bad-key") if "Direction: A" in prompt.body else whole(200)

    script = bench.script(algorithmist=[design(*map(idea, "ABC"))], implementer=[reply])
    ledger = bench.run(request(max_trials=3), fan_out=3)
    assert len(script.asked("implementer")) == 2
    assert (ledger.outcome.stop, ledger.best.direction) == ("model", "b")


def test_a_winner_that_fails_inside_the_range_is_repaired_at_once(bench):
    bench.script(implementer=[whole(100, fault="hidden"), edit(" hidden'", " '")])
    ledger = bench.run(ranges=(SizeRange(name="rows", low=1, high=50_000_000),))
    assert (ledger.best.repairs, ledger.outcome.choices[0].candidate) == (1, 2)


def test_a_repair_is_shown_the_line_at_fault_rather_than_its_number():
    reason = "It raises NameError at line 2: name 'c' is not defined"
    judged = Judged(reason=reason, tuned=Tuned(source="a = 1\n  b = c\n"))
    assert judged.fault == "It raises NameError at `b = c`: name 'c' is not defined"


def test_the_history_of_a_host_bound_trial_gives_its_gain_on_the_device(bench):
    bench.script(implementer=[whole(200), scaled(0.5)])
    ledger = bench.run()
    trial = ledger.candidates[2]
    waits = {"host_bound": True, "cost": ledger.candidates[1].timings["default"].cost}
    timings = {"default": trial.timings["default"].model_copy(update=waits)}
    evaluation = trial.evaluation.model_copy(update={"timings": timings})
    line = trial_line(ledger, trial.model_copy(update={"evaluation": evaluation}))
    assert line.endswith("(1.00x, 2.00x on the device)")
