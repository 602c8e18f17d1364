import pytest

from warpwright.evaluator.judge.timing import Side
from warpwright.evaluator.measure.gate import decide


def side(host_us, device_us):
    return Side(None, device=[[device_us] * 8] * 3, wall=[[90.0]], host=[[host_us] * 8] * 3)


@pytest.mark.parametrize(
    ("ours", "theirs", "kept"),
    [
        ((35, 33), (45, 13), False),
        ((45, 13), (35, 33), False),
        ((24, 2), (20, 10), False),
        ((24, 2), (5, 20), False),
        ((20.4, 2), (20, 10), True),
        ((35, 13), (45, 13), True),
        ((45, 13), (45, 33), True),
        ((10, 200), (90, 200), False),
    ],
)
def test_neither_launch_nor_kernel_makes_up_for_a_loss_in_the_other(ours, theirs, kept):
    gate = decide({"": (side(*ours).ranked("latency"), side(*theirs).ranked("latency"))})
    assert gate.keep == bool(gate.wins) == kept


def test_the_reported_cost_is_what_a_stream_of_calls_pays():
    assert side(45, 13).timing("latency").cost.value == 45
