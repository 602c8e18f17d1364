import textwrap
from dataclasses import replace

import pytest

from tests.synthesis import harness
from tests.synthesis.cases import ALL
from warpwright.evaluator.protocol import EvaluateJob
from warpwright.synthesis.planning import INCUMBENT


def on_its_inputs_device(case):
    """The cases call `arange` and its like without a device."""
    body = textwrap.dedent(case.body).strip()
    body = textwrap.indent(body if "return " in body else f"return {body}", "    ")
    return replace(case, body=f"with {next(iter(case.inputs))}.device:\n{body}")


@pytest.mark.gpu
@pytest.mark.parametrize("name", ALL)
def test_every_direction_passes_the_judge(executor, name):
    """The compiler fuses and approximates arithmetic that the interpreter does exactly."""
    contract = on_its_inputs_device(ALL[name][0]).contract()
    for direction, draft in harness.drafts(contract).items():
        job = EvaluateJob(
            contract=contract,
            source=draft.source,
            depth="full",
            allowed_ops=draft.library_ops,
            fallback_cells=tuple(cell.label for cell in contract.cells if direction == INCUMBENT),
        )
        verdict = executor.run(job).verdict
        assert verdict.correct, f"{direction}: {verdict.reason}"
