import pytest

from tests.agents.modelled.bench import design, whole
from tests.graph.scripted import request
from warpwright.agents.models import external
from warpwright.contract.errors import InputError
from warpwright.service.steering import send_message


def answer(bench, run_id, text):
    external.answer(bench.store, external.open_question(bench.store, run_id), text)
    return bench.drive(run_id)


def test_advice_reaches_the_next_prompt(bench, store):
    run_id = bench.drive(bench.start()).run.id
    receipt = send_message(store, run_id, "prefer a persistent grid")
    assert not (receipt.needs_confirmation or receipt.follow_up)
    answer(bench, run_id, design())
    assert "The user says: prefer a persistent grid" in external.open_question(store, run_id).prompt


def test_a_change_of_contract_asks_first_then_goes_on_from_the_best_kernel(bench, store):
    run_id = bench.drive(bench.start()).run.id
    answer(bench, run_id, design())
    before = answer(bench, run_id, whole(150, 75)).setup.contract

    asked = send_message(store, run_id, "no atomics, and also 25000000 rows")
    assert asked.needs_confirmation
    assert asked.changes == ("shapes: default and rows=25000000", "constraints: no_atomics=True")
    assert (len(store.runs.page()), store.runs.get(run_id).status) == (1, "waiting")

    follow_up = send_message(store, run_id, "Yes.").follow_up
    assert send_message(store, run_id, "yes").follow_up.id == follow_up.id
    ledger = bench.drive(follow_up.id)
    assert (ledger.run.parent, store.runs.get(run_id).status) == (run_id, "cancelled")
    assert store.ledgers.get(run_id).setup.contract == before
    assert ledger.setup.contract.constraints.no_atomics
    assert (ledger.best.origin, len(ledger.best.timings)) == ("seed", 2)


def test_advice_after_a_run_starts_another_that_the_model_works_on(bench, store):
    bench.script(implementer=[whole(104)])
    first = bench.run()
    script = bench.script(implementer=[whole(90)])
    ledger = bench.drive(send_message(store, first.run.id, "try wider loads").follow_up.id)
    assert ledger.setup.contract == first.setup.contract
    assert "try wider loads" in script.asked("implementer")[0].body
    assert ledger.best.cost == 90


def test_a_message_that_can_do_nothing_says_so(bench, store):
    run_id = bench.run(request(), model="none").run.id
    receipt = send_message(store, run_id, "be clever")
    assert "no model to read it" in receipt.effect
    assert receipt.follow_up is None
    with pytest.raises(InputError, match="between 1 and"):
        send_message(store, run_id, "  ")


def test_a_change_that_is_not_confirmed_starts_nothing_and_reaches_no_prompt(bench, store):
    script = bench.script(implementer=[whole(250)])
    run_id = bench.start(request(max_trials=2))
    assert send_message(store, run_id, "no atomics").needs_confirmation
    bench.drive(run_id)
    assert [send_message(store, run_id, word).follow_up for word in ("No.", "yes")] == [None] * 2
    follow_up = send_message(store, run_id, "try a persistent grid").follow_up
    assert bench.drive(follow_up.id).advice == ["try a persistent grid"]
    assert script.prompts and not any("atomics" in prompt.text for prompt in script.prompts)
