"""Random integer arithmetic on quantised weights, which an identity matrix gives back exactly."""

import random
from unittest import mock

import pytest
import torch

from tests.synthesis import harness
from tests.synthesis.harness import Case
from warpwright.evaluator.task import Task
from warpwright.synthesis.emit.unpacking import Unpacker

STEPS = (
    *("({} >> 4)", "({} >> 1)", "({} & 15)", "({} & 120)", "({} // 16)", "({} % 4)", "({} ^ 8)"),
    *("({} - 8)", "({} + 120)", "(7 - {})", "({} - z)", "({} - (z & 7))", "({}.int() & -16)"),
    *("{}.int()", "{}.to(torch.int8)", "{}.to(torch.uint8)", "torch.where(z > 9, {}, 3)"),
    *("(({} >> 4) >> 4)", "(({}.int() + 200) - ((z & 1).int() + 250))"),
)
ENDINGS = ("", "", " - 8", " + 100", " - 1.5", " - 300")
WEIGHTS = 4


def random_case(seed):
    draw = random.Random(seed)
    half, byte = draw.choice(("float16", "bfloat16")), draw.choice(("uint8", "int8"))
    products = []
    for _ in range(WEIGHTS):
        weight = "p"
        for step in draw.choices(STEPS, k=draw.randint(0, 3)):
            weight = step.format(weight)
        products.append(f"(x @ ({weight}.to(x.dtype){draw.choice(ENDINGS)})).neg()")
    inputs = {
        "x": f"torch.eye(32, dtype={half})",
        "p": f"arange(1024).mul(37).view(32, 32).to(torch.{byte})",
        "z": f"arange(32).mul(9).to(torch.{byte})",
    }
    return Case(", ".join(products), inputs)


def differences(contract):
    """For each weight, the largest difference from the reference."""
    task = Task(contract.reference, contract.cells[0])
    source = harness.drafts(contract)["fused-product"].source
    with torch.no_grad():
        found, expected = (
            m(*task.inputs()) for m in (harness.load(source).ModelNew(), task.model())
        )
    return [float((a - b).abs().max()) for a, b in zip(found, expected, strict=True)]


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(n, marks=pytest.mark.slow) for n in range(12, 300))]
)
def test_weights_are_unpacked_exactly(interpreter, seed):
    case = random_case(seed)
    contract = case.contract(target="gfx942" if seed % 4 == 3 else "sm_90")
    assert interpreter.submit(differences, contract).result() == [0] * WEIGHTS, case


def test_a_value_that_an_operand_uses_in_many_ways_is_searched_once():
    """There are 3^8 paths from this operand to its weights."""
    body = "y = w.half()\n" + "y = y * y.tanh() + y\n" * 8 + "return x @ y"
    weights = "randint(-9, 9, (64, 32), dtype=torch.int8)"
    case = Case(body, {"x": "randn(5, 64, dtype=float16)", "w": weights})
    with mock.patch.object(Unpacker, "operand", autospec=True, side_effect=Unpacker.operand) as spy:
        source = harness.drafts(case.contract())["fused-product"].source
    assert source.count("= _from_field(") == 1
    assert spy.call_count < 100
