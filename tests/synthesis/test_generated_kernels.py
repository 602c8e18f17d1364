import pytest

from tests.synthesis.cases import ALL


@pytest.mark.parametrize("name", ALL)
def test_every_direction_matches_the_reference(interpret, name):
    case, launches = ALL[name]
    outcome = interpret(case)
    assert outcome.launches[outcome.first] == launches
    assert outcome.library[outcome.first] == ()


@pytest.mark.slow
@pytest.mark.parametrize("name", ALL)
def test_every_direction_compiles(compile_only, name):
    outcome = compile_only(ALL[name][0])
    assert next(iter(outcome.resources.values()))[0][1]
    for ((_, kernels),) in outcome.resources.values():
        assert all(kernel.registers for kernel in kernels)
