import pytest

from tests.synthesis.training import steps


@pytest.fixture(scope="session")
def train(interpreter):
    """Generates every direction for a case, and holds each one's gradients to the ruler."""
    return lambda case, directions=None, **fields: interpreter.submit(
        steps.check, case.contract(backward=True, **fields), directions
    ).result()
