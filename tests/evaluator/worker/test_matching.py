import pytest
import torch

from warpwright.evaluator.refusal import Refusal
from warpwright.evaluator.worker.matching import matching, starting_values

STARTS = {"1": torch.ones, "0": torch.zeros, "?": torch.randn}


def state(text, size=4):
    return {name: STARTS[start](size) for name, start in (word.split("=") for word in text.split())}


def matched(reference, own):
    shapes = {name: tuple(tensor.shape) for name, tensor in reference.items()}
    found = matching(shapes, starting_values(reference), own, starting_values(own))
    names = {id(tensor): name for name, tensor in own.items()}
    return " ".join(names[id(found[name])] for name in reference)


@pytest.mark.parametrize(
    ("reference", "own", "expected"),
    [
        ("weight=1 bias=0", "bias=1 weight=0", "weight bias"),
        ("weight=1 bias=0", "beta=0 gamma=1", "gamma beta"),
        ("bn.weight=1 bn.bias=0 conv.bias=?", "my_bias=? beta=0 gamma=1", "gamma beta my_bias"),
        ("ln.weight=? ln.bias=?", "norm_bias=? gamma=?", "gamma norm_bias"),
        ("q.weight=? k.weight=?", "k_weight=? q_weight=?", "q_weight k_weight"),
        ("first=? second=?", "a=? b=?", "a b"),
        ("conv.bias=? bn.weight=1 bn.bias=0", "b=0 gamma=1 beta=0", "b gamma beta"),
    ],
)
def test_tensors_are_known_by_name_then_by_starting_value_then_by_order(reference, own, expected):
    assert matched(state(reference), state(own)) == expected


def test_a_namesake_must_have_the_same_shape():
    with pytest.raises(Refusal, match=r"weight has shape \(5,\)"):
        matched(state("weight=1"), state("weight=1", size=5))
