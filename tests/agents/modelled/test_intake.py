import pytest

from tests.agents.modelled.bench import edit, whole
from tests.graph.scripted import TASK
from warpwright.contract.errors import TaskError
from warpwright.contract.request import RunRequest

ASKED = RunRequest(request="Speed up the frobnication of a long vector, without atomics.")
TERMS = """{"name": "frob", "shapes": ["default", "rows=25000000"], "assumptions": ["fp32."],
"constraints": {"no_atomics": true}}"""


def reference(source=TASK, terms=TERMS):
    return f"```python\n{source}```\n```json\n{terms}\n```"


def test_the_reference_is_run_mended_and_frozen_before_any_kernel(bench):
    describe = bench.gpu._describe

    def picky(job):
        if "broken" in job.contract.reference.source:
            raise TaskError("forward raised NameError: broken.")
        return describe(job)

    bench.gpu._describe = picky
    tampering = edit("def get_inputs():", "def other():")
    script = bench.script(
        intake=[reference(TASK + 'SIZES = {"a": broken}\n'), reference()],
        implementer=[tampering, whole(100, 50)],
    )
    ledger = bench.run(ASKED)
    second = script.asked("intake")[1].body
    assert "NameError: broken" in second
    assert 'SIZES = {"a": broken}' in second
    contract = ledger.setup.contract
    assert (contract.reference.source, len(contract.cells)) == (TASK, 2)
    assert contract.constraints.no_atomics
    assert {"fp32."} < set(ledger.setup.assumptions)
    assert "No atomics." in script.asked("implementer")[0].prefix
    assert {job.contract.hash for job in bench.gpu.did("evaluate")} == {contract.hash}


@pytest.mark.parametrize(
    ("reply", "words", "calls"),
    [
        ('{"unclear": "frobnication is no operation"}', "frobnication is no operation", 1),
        ("I love kernels!", "no JSON object", 3),
        (reference(terms='{"shapes": ["big"]}'), "cannot be read", 3),
        (reference(terms='{"language": "pytorch"}'), "triton", 3),
        (reference(terms='{"target": "a fast GPU"}'), "sm_90", 3),
    ],
)
def test_a_request_that_gets_no_reference_fails_with_the_reason(bench, reply, words, calls):
    script = bench.script(intake=[reply])
    run = bench.drive(bench.start(ASKED)).run
    assert (run.status, len(script.prompts)) == ("failed", calls)
    assert words in run.failure.cause
