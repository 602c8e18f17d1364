"""The seeded random programs, differentiated."""

import pytest

from tests.synthesis.test_random_graphs import Program


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 200))]
)
def test_a_random_graph_has_the_gradients_of_its_reference(train, seed):
    outcome = train(Program(seed).case())
    assert {op for ops in outcome.library.values() for op in ops} <= {"mm", "bmm"}
