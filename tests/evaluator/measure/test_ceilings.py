from itertools import chain, repeat

from warpwright.evaluator.measure import ceilings


def test_a_slow_moment_lowers_no_ceiling(monkeypatch):
    copies = chain([4e12], repeat(1e12))
    products = chain([5e14] * 7, repeat(8e14))
    monkeypatch.setattr(ceilings, "_copy_rate", lambda: next(copies))
    monkeypatch.setattr(ceilings, "_matmul_rate", lambda name: next(products))
    found = ceilings.measure_ceilings()
    assert found.bytes_per_second == 4e12
    assert set(found.matmul_flops_per_second.values()) == {8e14}
