from types import SimpleNamespace

import pytest

from warpwright.evaluator.judge.timing import Side, Timer, level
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


def after_rounds(ours, theirs, levelled):
    sides = [side(1.0, 1.0), side(1.0, 1.0)]
    for each in sides:
        each.device = []
    for number, times in enumerate(zip(ours, theirs, strict=True)):
        for each, microseconds in zip(sides, times, strict=True):
            each.device.append([microseconds * (1 + step / 2000) for step in range(8)])
        if number and levelled:
            level(sides, [number] * 2, number)
    return sides, decide({"": tuple(each.ranked("latency") for each in sides)})


def test_a_gain_shows_through_work_that_changes_with_the_values():
    ours = [100.0, 125.0, 80.0]
    theirs = [1.05 * microseconds for microseconds in ours]
    assert not after_rounds(ours, theirs, levelled=False)[1].keep
    sides, gate = after_rounds(ours, theirs, levelled=True)
    assert gate.keep and gate.gain.value == pytest.approx(1.05)
    assert sides[0].device_us == pytest.approx(100, rel=0.01)


@pytest.mark.parametrize("theirs", [[100.0, 100.0, 100.0], [100.0, 80.0, 80.0]])
def test_a_kernel_that_slows_down_alone_is_not_excused(theirs):
    sides, _ = after_rounds([100.0, 130.0, 130.0], theirs, levelled=True)
    assert sides[0].device_us == pytest.approx(130, rel=0.01)


@pytest.mark.parametrize(("slow_windows", "charged"), [(8, False), (1000, True)])
def test_only_a_lasting_disagreement_of_the_clocks_is_charged(monkeypatch, slow_windows, charged):
    ours, rival = side(60.0, 300.0), side(15.0, 550.0)
    ours.wall, ours.unclaimed, rival.unclaimed = [[900.0]], [100.0], [100.0]

    def wall_window(each, candidate):
        each.wall.append([900.0 if len(each.wall) < slow_windows else 400.0])
        each.unclaimed.append(100.0)

    timer = Timer(SimpleNamespace(bench=None, host=None), None, "latency")
    monkeypatch.setattr(timer, "_wall_window", wall_window)
    timer._cross_check(ours, [ours, rival], None)
    assert (bool(ours.flags), ours.device_us) == (charged, 840 if charged else 300)


@pytest.mark.parametrize(("stalls", "charged"), [(5, False), (1000, True)])
def test_only_a_kernel_that_is_slow_on_all_new_values_is_charged(monkeypatch, stalls, charged):
    ours = side(60.0, 300.0)
    ours.first_sights = [900.0] * 3

    def window(each, style, frames):
        took = 900.0 if len(each.first_sights) < stalls else 310.0
        return SimpleNamespace(reply=SimpleNamespace(microseconds=(took,)))

    timer = Timer(SimpleNamespace(bench=None, host=None), None, "latency")
    monkeypatch.setattr(timer, "_refill", lambda trials: None)
    monkeypatch.setattr(timer, "_window", window)
    timer._check_first_sights(None, ours)
    assert (bool(ours.flags), ours.device_us) == (charged, 900 if charged else 300)
    assert len(ours.device) == 3, "later windows would dilute an earlier charge"
