import torch
from torch.multiprocessing.reductions import StorageWeakRef

from tests.evaluator.kit import contract_for, task
from warpwright.evaluator.judge.trials import Trials
from warpwright.evaluator.judge.variations import SIGNED

COUNTING = """
    n, drawn, held = 300, [], []

    def draw():
        drawn.append(remember(values := torch.rand(n)))
        return values
"""


def trials_of(source):
    contract = contract_for(source)
    return Trials(contract, contract.cells[0], torch.device("cpu"), ())


def test_the_drawn_values_are_let_go_before_the_reference_runs_on_varied_ones():
    forward = "held.append(sum(not each.expired() for each in drawn))\nreturn x * 2"
    trials = trials_of(task(forward, "draw()", COUNTING))
    module = trials.oracle.task.module
    module.remember = lambda tensor: StorageWeakRef(tensor.untyped_storage())
    trials.own()
    assert set(module.held) == {1}
    module.held.clear()
    assert trials.varied(SIGNED).inputs["x"].min() < 0
    assert set(module.held) == {0}


def test_an_input_that_cannot_vary_leaves_the_others_free_to():
    source = task("return x.sqrt() * y", "torch.rand(n), torch.rand(n)", parameters="x, y")
    inputs = trials_of(source).varied(SIGNED).inputs
    assert inputs["y"].min() < 0 <= inputs["x"].min()
