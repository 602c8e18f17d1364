import pytest

from warpwright.evaluator.judge.timing import Side
from warpwright.evaluator.measure.gate import decide


def side(host_us, device_us):
    return Side(None, device=[[device_us] * 8] * 3, wall=[[90.0]], host=[[host_us] * 8] * 3)


@pytest.mark.parametrize(
    ("ours", "theirs", "kept"),
    [
        ((35, 33), (45, 13), False),
        ((45, 13), (35, 33), True),
        ((35, 13), (45, 13), True),
        ((45, 13), (45, 33), True),
        ((10, 200), (90, 200), False),
    ],
)
def test_a_cheaper_launch_does_not_make_up_for_a_far_slower_kernel(ours, theirs, kept):
    gate = decide({"": (side(*ours).ranked("latency"), side(*theirs).ranked("latency"))})
    assert gate.keep == kept


def test_the_reported_cost_is_what_a_stream_of_calls_pays():
    assert side(45, 13).timing("latency").cost.value == 45
