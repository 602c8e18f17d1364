import contextlib
from types import SimpleNamespace

import pytest

from tests.graph.scripted import (
    LARGE,
    ROWS,
    SMALL,
    ScriptedAuthor,
    ScriptedModel,
    SimulatedGpu,
    context,
    finished,
    gate,
    kernel,
    request,
    timing,
)
from warpwright.contract.candidate import Draft
from warpwright.contract.errors import (
    AnswerNeeded,
    BudgetSpent,
    CancelledError,
    ModelError,
    UnusableReply,
)
from warpwright.graph.loop import advance
from warpwright.graph.standing import _decide_untimed


def verdicts(ledger):
    return [candidate.kept for candidate in ledger.candidates]


def visited(store, ledger):
    return [e.data.node for e in store.events.after(ledger.run.id) if e.data.kind == "node"]


def test_a_kernel_at_the_floor_ends_the_search(store):
    ledger = finished(store, ScriptedAuthor(kernel(104), kernel(90)), ScriptedModel())
    assert visited(store, ledger) == [
        "intake", "baseline", "algorithmist", "implementer", "evaluator", "report",
    ]  # fmt: skip
    assert ledger.outcome.stop == "floor"
    assert ledger.outcome.speedup == pytest.approx(400 / 104)
    assert set(ledger.phase_seconds) == set(visited(store, ledger))


def test_a_stop_behind_the_host_does_not_claim_the_floor_alone(store):
    class SlowHost(SimulatedGpu):
        def _evaluate(self, job):
            evaluation = super()._evaluate(job)
            waiting = {"host_bound": True, "cost": timing(300).cost}
            timings = {c: t.model_copy(update=waiting) for c, t in evaluation.timings.items()}
            return evaluation.model_copy(update={"timings": timings})

    outcome = finished(store, ScriptedAuthor(kernel(140), kernel(90)), gpu=SlowHost()).outcome
    assert outcome.stop == "floor"
    assert "waits for the host" in outcome.stop_reason


def test_a_keep_compares_with_the_best_candidate_not_the_incumbent(store):
    ledger = finished(store, ScriptedAuthor(kernel(200), kernel(300), kernel(150)))
    assert verdicts(ledger) == [True, False, True]
    assert ledger.outcome.stop == "exhausted"
    assert [choice.candidate for choice in ledger.outcome.choices] == [3]


def test_a_direction_whose_traffic_cannot_win_is_not_evaluated(store):
    author = ScriptedAuthor(kernel(150), (kernel(10), 2.0), (kernel(125), 1.2))
    assert [c.direction for c in finished(store, author).candidates] == ["d1", "d3"]


def test_a_heavier_direction_is_tried_where_a_smaller_shape_has_room(store):
    author = ScriptedAuthor(kernel(101, 190), (kernel(210, 105), 2.0))
    ledger = finished(store, author, asked=request(two_cells=True))
    assert verdicts(ledger) == [True, False]
    assert {c.cell: c.candidate for c in ledger.outcome.choices} == {LARGE: 1, SMALL: 2}


@pytest.mark.parametrize(("small_us", "runs"), [(203, None), (210, "compile")])
def test_ties_go_to_our_kernel_and_losses_to_the_incumbent(store, small_us, runs):
    gpu = SimulatedGpu()
    author = ScriptedAuthor(kernel(120, small_us))
    ledger = finished(store, author, gpu=gpu, asked=request(two_cells=True))
    assert [choice.incumbent for choice in ledger.outcome.choices] == [None, runs]
    final = gpu.did("evaluate")[-1]
    assert (final.depth, final.source) == ("final", ledger.outcome.source)
    assert final.fallback_cells == ((SMALL,) if runs else ())


def test_a_file_that_fails_its_final_check_gives_way_to_the_next_best(store):
    ledger = finished(store, ScriptedAuthor(kernel(300), kernel(200), kernel(110, fault="hidden")))
    assert ledger.best.number == 3
    assert ledger.outcome.choices[0].candidate == 2
    assert "candidate 3 failed its final check" in ledger.outcome.notes[0]


def test_a_first_kernel_meets_the_hidden_shapes_while_others_can_replace_it(store):
    ledger = finished(store, ScriptedAuthor(kernel(100, fault="hidden"), kernel(150)))
    assert verdicts(ledger) == [False, True]


@pytest.mark.parametrize(
    ("sources", "words"),
    [
        ((), "No working kernel"),
        ((kernel(100, fault="wrong"),), "No working kernel"),
        ((kernel(500),), "No kernel beat the best of eager and torch.compile"),
    ],
)
def test_a_run_with_nothing_to_show_says_so(store, sources, words):
    outcome = finished(store, ScriptedAuthor(*sources)).outcome
    assert words in outcome.summary
    assert outcome.speedup is None
    assert [(c.candidate, c.incumbent) for c in outcome.choices] == [(None, "compile")]


def test_an_empty_shape_is_named_when_no_rule_applies(store, monkeypatch):
    monkeypatch.setitem(ROWS, LARGE, 0)
    outcome = finished(store, ScriptedAuthor()).outcome
    assert f"The shape {LARGE} has an empty input" in outcome.stop_reason


def test_a_generator_that_crashes_costs_one_trial(store):
    ledger = finished(store, ScriptedAuthor(KeyError("s7"), kernel(100)))
    assert verdicts(ledger) == [False, True]
    assert "KeyError" in ledger.candidates[0].reason


def test_the_third_reject_in_a_row_goes_to_the_diagnoser(store):
    author = ScriptedAuthor(*map(kernel, (200, 210, 220, 150, 160, 170, 180, 120)))
    ledger = finished(store, author)
    (diagnosis,) = ledger.diagnoses
    assert diagnosis.after == 7
    assert "candidate 4" in diagnosis.finding
    assert "blocks_per_multiprocessor = 0.25" in diagnosis.measurement
    assert ledger.best.number == 8


def test_two_diagnoses_that_bring_no_keep_end_the_run(store):
    model = ScriptedModel(*map(kernel, range(300, 330)))
    ledger = finished(store, ScriptedAuthor(kernel(200), kernel(250)), model)
    assert [(d.after, d.origin) for d in ledger.diagnoses] == [(5, "model"), (8, "model")]
    assert (len(ledger.candidates), ledger.outcome.stop) == (11, "stalled")


@pytest.mark.parametrize(
    ("budget", "stop", "trials"),
    [
        ({"max_trials": 2}, "trials", 2),
        ({"max_seconds": 1e-9}, "seconds", 1),
        ({"target_speedup": 2.0}, "target", 3),
    ],
)
def test_budgets_and_targets(store, budget, stop, trials):
    author = ScriptedAuthor(*map(kernel, (300, 250, 190, 150)))
    ledger = finished(store, author, asked=request(**budget))
    assert (ledger.outcome.stop, len(ledger.candidates)) == (stop, trials)


def test_the_users_kernel_goes_first_and_the_run_still_generates(store):
    gpu = SimulatedGpu()
    asked = request(start_from=kernel(100), max_trials=1)
    ledger = finished(store, ScriptedAuthor(kernel(150)), gpu=gpu, asked=asked)
    assert [(c.origin, c.kept) for c in ledger.candidates] == [("user", True), ("builtin", False)]
    assert not any(job.fallback_cells for job in gpu.did("evaluate"))
    assert ledger.outcome.summary.startswith("Your kernel")


def test_only_the_users_kernel_is_let_off_the_library_policy(store):
    gpu = SimulatedGpu()
    asked = request(start_from=kernel(200, fault="library"))
    ledger = finished(store, ScriptedAuthor(kernel(100, fault="library")), gpu=gpu, asked=asked)
    assert verdicts(ledger) == [True, False]
    assert [job.fallback_cells for job in gpu.did("evaluate")] == [(), (LARGE,), (), (LARGE,)]


def test_a_backward_pass_that_was_not_judged_is_not_claimed(store):
    asked = request().model_copy(update={"backward": True})
    outcome = finished(store, ScriptedAuthor(kernel(100)), asked=asked).outcome
    assert outcome.summary.endswith("gradients were NOT checked.")


def test_a_compiled_fallback_that_fails_gives_way_to_eager(store):
    class BrokenCompiler(SimulatedGpu):
        def _evaluate(self, job):
            broken = job.model_copy(update={"source": kernel(1, fault="wrong")})
            return super()._evaluate(broken if "torch.compile(" in job.source else job)

    ledger = finished(store, ScriptedAuthor(kernel(100, fault="wrong")), gpu=BrokenCompiler())
    assert [choice.incumbent for choice in ledger.outcome.choices] == ["eager"]
    assert ledger.outcome.final.verdict.correct


def test_the_summary_says_when_the_gain_is_the_hosts(store):
    class HostBound(SimulatedGpu):
        def _evaluate(self, job):
            evaluation = super()._evaluate(job)
            bound = {"default": timing(400).model_copy(update={"host_bound": True})}
            return evaluation.model_copy(update={"rival_timings": bound})

    ledger = finished(store, ScriptedAuthor(kernel(100)), gpu=HostBound())
    assert ledger.outcome.summary.endswith("The time to beat was the host's, not the GPU's.")


def test_the_summary_names_only_incumbents_that_were_timed(store):
    class NoCompiler(SimulatedGpu):
        def _baseline(self, job):
            baseline = super()._baseline(job)
            return baseline.model_copy(update={"incumbents": baseline.incumbents[:1]})

    ledger = finished(store, ScriptedAuthor(kernel(100)), gpu=NoCompiler())
    assert ledger.outcome.summary.endswith("x eager PyTorch.")


@pytest.mark.parametrize("host_bound", [True, False])
def test_a_rival_that_slows_down_does_not_raise_the_speedup(store, host_bound):
    class BusyHost(SimulatedGpu):
        def _evaluate(self, job):
            evaluation = super()._evaluate(job)
            if not any(rival.incumbent for rival in job.rivals.values()):
                return evaluation
            slow = timing(800).model_copy(update={"host_bound": host_bound})
            late = {"rival_timings": {"default": slow}, "gate": gate({"default": 8.0})}
            return evaluation.model_copy(update=late)

    ledger = finished(store, ScriptedAuthor(kernel(100)), gpu=BusyHost())
    assert ledger.outcome.speedup == pytest.approx(400 / 100)
    (choice,) = ledger.outcome.choices
    assert (choice.rival.cost.value, choice.speedup.value) == pytest.approx((400, 4))


@pytest.mark.parametrize("surviving", [(LARGE,), ()])
@pytest.mark.parametrize(("small_us", "small_gain"), [(160, 1.25), (216, 1)])
def test_a_cell_whose_rival_fails_is_held_to_the_baseline(store, surviving, small_us, small_gain):
    class FailingRival(SimulatedGpu):
        def _evaluate(self, job):
            rivals = {cell: rival for cell, rival in job.rivals.items() if cell in surviving}
            evaluation = super()._evaluate(job.model_copy(update={"rivals": rivals}))
            fallbacks = {cell: timing(self.incumbent_us[cell]) for cell in job.fallback_cells}
            return evaluation.model_copy(update={"timings": evaluation.timings | fallbacks})

    author = ScriptedAuthor(kernel(100, small_us))
    outcome = finished(store, author, gpu=FailingRival(), asked=request(two_cells=True)).outcome
    assert outcome.speedup == pytest.approx((4 * small_gain) ** 0.5)
    assert (outcome.choices[1].candidate is None) == (small_us > 200)


def test_a_busy_host_that_slows_both_sides_makes_no_loss_of_a_gain(store):
    class BusyHost(SimulatedGpu):
        def _evaluate(self, job):
            evaluation = super()._evaluate(job)
            if not any(rival.incumbent for rival in job.rivals.values()):
                return evaluation
            ours, theirs = (timing(us).model_copy(update={"host_bound": True}) for us in (450, 600))
            late = {"timings": {"default": ours}, "rival_timings": {"default": theirs}}
            return evaluation.model_copy(update=late)

    ledger = finished(store, ScriptedAuthor(kernel(300)), gpu=BusyHost())
    assert ledger.outcome.choices[0].candidate == 1
    assert ledger.outcome.speedup == pytest.approx(400 / 300)


def test_a_dearer_launch_is_not_delivered_for_its_faster_kernel(store):
    class DearLaunch(SimulatedGpu):
        def _evaluate(self, job):
            evaluation = super()._evaluate(job)
            slow = timing(500).model_copy(update={"host_bound": True})
            return evaluation.model_copy(update={"timings": {"default": slow}})

    ledger = finished(store, ScriptedAuthor(kernel(100)), gpu=DearLaunch())
    assert ledger.outcome.choices[0].incumbent


def test_without_a_gpu_the_first_checked_kernel_is_enough(store):
    gpu = SimulatedGpu(device=None)
    author = ScriptedAuthor(kernel(1, fault="wrong"), kernel(2), kernel(3))
    ledger = finished(store, author, gpu=gpu)
    assert verdicts(ledger) == [False, True]
    assert (ledger.outcome.stop, ledger.outcome.speedup) == ("checked", None)
    assert "not timed" in ledger.outcome.summary
    assert not gpu.did("baseline")
    assert not ledger.survey.baseline.ceilings.measured


def test_without_a_gpu_a_model_is_asked_only_for_a_lighter_kernel(store):
    gpu = SimulatedGpu(device=None)
    ledger = finished(store, ScriptedAuthor((kernel(1), 3.0)), ScriptedModel(kernel(2)), gpu)
    assert ledger.best.origin == "model"
    assert len(finished(store, ScriptedAuthor(kernel(1)), ScriptedModel(), gpu).candidates) == 1


def test_a_baseline_is_measured_once_for_each_contract_and_device(store):
    same, other = SimulatedGpu(), SimulatedGpu(device="Another GPU")
    for gpu in (same, same, other):
        finished(store, ScriptedAuthor(kernel(100)), gpu=gpu)
    assert (len(same.did("baseline")), len(other.did("baseline"))) == (1, 1)
    assert len(same.did("evaluate")) == 2 * len(other.did("evaluate"))


def test_two_repairs_belong_to_one_trial(store):
    model = ScriptedModel(UnusableReply("No code."), kernel(1, fault="wrong"), kernel(100))
    (candidate,) = finished(store, ScriptedAuthor(), model).candidates
    assert (candidate.kept, candidate.repairs) == (True, 2)
    assert model.faults == ["No code.", "Wrong values."]


def test_after_a_regression_the_next_change_starts_from_the_last_good_kernel(store):
    model = ScriptedModel(kernel(200), kernel(300), kernel(200), kernel(100))
    ledger = finished(store, ScriptedAuthor(), model)
    assert [candidate.parent for candidate in ledger.candidates] == [None, 1, 1, 1]
    assert "same kernel as candidate 1" in ledger.candidates[2].reason
    assert "+        return x.relu() if x.numel() else 'us=100 '" in ledger.candidates[3].diff


@pytest.mark.parametrize(("error", "stop"), [(ModelError, "model"), (BudgetSpent, "spend")])
def test_the_best_kernel_survives_the_models_failure(store, error, stop):
    model = ScriptedModel(kernel(1, fault="wrong"), error("The key was refused."))
    ledger = finished(store, ScriptedAuthor(kernel(200)), model)
    assert (ledger.outcome.stop, ledger.outcome.stop_reason) == (stop, "The key was refused.")
    assert verdicts(ledger) == [True, False]
    assert ledger.outcome.choices[0].candidate == 1


def test_a_run_waits_for_an_answer_and_then_for_its_own_gpu(store):
    model = ScriptedModel(AnswerNeeded("Answer the prompt."), kernel(100))
    author, gpu = ScriptedAuthor(kernel(200)), SimulatedGpu()
    run = context(store, author, model, gpu)
    with pytest.raises(AnswerNeeded, match="Answer the prompt"):
        advance(run)
    laptop = SimulatedGpu(device=None)
    with pytest.raises(AnswerNeeded, match="began on Simulated GPU"):
        advance(context(store, author, model, laptop, run_id=run.id))
    assert not laptop.did("evaluate")
    assert advance(context(store, author, model, gpu, run_id=run.id)).stop == "floor"


@pytest.mark.parametrize("table", ["memos", "ledgers"])
def test_a_crash_after_any_write_repeats_no_job_and_changes_no_result(store, monkeypatch, table):
    author = ScriptedAuthor(*map(kernel, (200, 210, 220, 230, 150)))
    steady = SimulatedGpu(device="Steady GPU")
    expected = finished(store, author, gpu=steady)
    name = {"memos": "put", "ledgers": "add"}[table]
    write, seen = getattr(getattr(store, table), name), set()

    def write_then_crash(*arguments):
        write(*arguments)
        if repr(arguments) not in seen:
            seen.add(repr(arguments))
            raise CancelledError("Crashed.")

    monkeypatch.setattr(getattr(store, table), name, write_then_crash)
    gpu = SimulatedGpu()
    run = context(store, author, gpu=gpu)
    for _ in range(100):
        with contextlib.suppress(CancelledError):
            advance(run)
            break
    ledger = run.ledger()
    assert len(seen) > 10
    assert sorted(job.kind for job in gpu.jobs) == sorted(job.kind for job in steady.jobs)
    assert (verdicts(ledger), ledger.outcome.choices) == (
        verdicts(expected),
        expected.outcome.choices,
    )
    assert sum(e.data.kind == "candidate" for e in store.events.after(run.id)) == 5


def test_only_the_generator_may_leave_operations_to_pytorch(store):
    class Sorting(ScriptedAuthor):
        def implement(self, situation, assignment):
            return Draft(source=kernel(200), library_ops=("sort",))

    class Grasping(ScriptedModel):
        def implement(self, situation, assignment):
            return Draft(source=kernel(300), library_ops=("softmax",))

    gpu = SimulatedGpu()
    finished(store, Sorting(None), Grasping(), gpu, request(max_trials=2))
    assert [job.allowed_ops for job in gpu.did("evaluate")] == [("sort",), (), ("sort",)]


def test_a_kernel_that_only_a_gpu_could_run_is_delivered_as_not_verified(store):
    model = ScriptedModel(kernel(1, fault="unverified"))
    outcome = finished(store, ScriptedAuthor(), model, SimulatedGpu(device=None)).outcome
    assert (outcome.stop, outcome.choices[0].candidate, model.faults) == ("compiled", 1, [])
    assert not outcome.final.verdict.correct
    assert "NOT verified" in outcome.summary
    assert "NOT VERIFIED" in outcome.source


def test_a_checked_kernel_replaces_one_that_only_compiles(store):
    author = ScriptedAuthor(kernel(1, fault="unverified"), kernel(2))
    outcome = finished(store, author, gpu=SimulatedGpu(device=None)).outcome
    assert (outcome.stop, outcome.choices[0].candidate) == ("checked", 2)


def test_a_library_call_at_the_floor_does_not_spare_the_generator(store):
    class WithLibrary(ScriptedAuthor):
        def propose(self, situation):
            library, own = super().propose(situation)
            return library.model_copy(update={"kind": "library"}), own

    ledger = finished(store, WithLibrary(kernel(100), kernel(150)))
    assert verdicts(ledger) == [True, False]
    assert ledger.outcome.summary.startswith("The rewrite to a library call")


def test_without_a_gpu_a_claim_below_the_least_bytes_wins_nothing(store):
    author = ScriptedAuthor(kernel(1), (kernel(2), 0.6))
    ledger = finished(store, author, gpu=SimulatedGpu(device=None))
    lighter = ledger.directions[1]
    situation = SimpleNamespace(ledger=ledger, first_bound=ledger.survey.bounds["default"])
    best = ledger.best
    assert lighter.bytes_moved < situation.first_bound.min_bytes
    assert not _decide_untimed(situation, lighter, best.evaluation, best, ("default",)).kept
