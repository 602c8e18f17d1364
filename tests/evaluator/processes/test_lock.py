from types import SimpleNamespace

import pytest

from warpwright.evaluator.processes import lock
from warpwright.evaluator.processes.claims import Claims
from warpwright.evaluator.processes.host import Assignment, Lock, Reserve
from warpwright.evaluator.processes.lock import Logged, Room, Turn

SHARED, ALONE = Lock(shared=True, purpose="check"), Lock(shared=False, purpose="time")


@pytest.fixture
def card(tmp_path, monkeypatch):
    """Makes claims on one GPU, under a clock that only `wait` moves."""
    claims, now = [], [1.0]
    monkeypatch.setattr(lock, "time", SimpleNamespace(time=lambda: now[0]))

    def claim(kind, *arguments):
        claims.append(kind(tmp_path / "gpu.lock", *arguments))
        return claims[-1]

    def wait(seconds):
        now[0] += seconds

    yield SimpleNamespace(
        shared=lambda: claim(Turn, True),
        alone=lambda: claim(Turn, False),
        room=lambda share: claim(Room, share),
        wait=wait,
        assignment=Assignment(
            cache=tmp_path, gpu_lock=tmp_path / "gpu.lock", lock_log=tmp_path / "log", name="task"
        ),
    )
    for each in claims:
        each.close()


def attempts(*claims):
    return [claim.attempt() for claim in claims]


def test_the_gpu_is_either_shared_or_held_alone(card):
    first, second, alone, late = card.shared(), card.shared(), card.alone(), card.shared()
    assert attempts(first, alone, second) == [True, False, True]
    first.close()
    assert not alone.attempt()
    second.close()
    assert attempts(alone, late, card.alone()) == [True, False, False]
    alone.close()
    assert late.attempt()


def test_sharers_cannot_keep_a_timing_waiting(card):
    sharer, timing, newcomer = card.shared(), card.alone(), card.shared()
    assert attempts(sharer, timing) == [True, False]
    for _ in range(3):
        card.wait(1)
        assert attempts(timing, newcomer) == [False, False]
    sharer.close()
    assert attempts(newcomer, timing) == [False, True]


def test_timings_cannot_keep_sharers_waiting_and_they_then_enter_together(card):
    first, second, sharer = card.alone(), card.alone(), card.shared()
    assert attempts(first, second, sharer) == [True, False, False]
    card.wait(1)
    assert attempts(second, sharer) == [False, False]
    first.close()
    rider = card.shared()
    assert attempts(second, sharer, rider) == [False, True, True]
    sharer.close()
    rider.close()
    assert attempts(card.shared(), second) == [False, True]


def test_small_jobs_pass_a_large_one_only_for_a_while(card):
    first, large, second, third = (card.room(share) for share in (0.3, 0.9, 0.3, 0.05))
    assert attempts(first, large, second) == [True, False, True]
    card.wait(60)
    assert attempts(large, third) == [False, False]
    first.close()
    second.close()
    assert attempts(third, large, third, card.room(0.1)) == [False, True, True, False]


def test_a_judge_that_shares_never_waits_for_a_worker_behind_a_shut_door(card):
    claims, timing = Claims(card.assignment), card.alone()
    claims.ask("judge", SHARED)
    assert list(claims.grant()) == ["judge"]
    card.wait(1)
    assert not timing.attempt()
    claims.ask("worker", SHARED)
    assert list(claims.grant()) == ["worker"]
    claims.end_turn("judge")
    assert not timing.attempt()
    claims.end_turn("worker")
    assert timing.attempt()


def test_a_worker_joins_its_judges_timing_but_not_another_workers(card):
    claims = Claims(card.assignment)
    for line, request, granted in (
        ("judge", Reserve(share=0.5), ["judge"]),
        ("tuning worker", ALONE, ["tuning worker"]),
        ("worker", SHARED, []),
    ):
        claims.ask(line, request)
        assert list(claims.grant()) == granted
    claims.end_turn("tuning worker")
    claims.end_turn("worker")
    claims.ask("judge", ALONE)
    claims.ask("worker", SHARED)
    assert list(claims.grant()) == ["judge", "worker"]
    card.wait(2)
    for claim in (*claims.withdraw("worker"), *claims.withdraw("judge")):
        claims.close(claim)
    lines = card.assignment.lock_log.read_text().splitlines()
    timing, room = map(Logged.model_validate_json, lines[-2:])
    assert (timing.job, timing.purpose, timing.held, room.kind) == ("task", "time", 2, "room")
