import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from tests.synthesis import harness


def pool(mode):
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, context, harness.start, (mode,))


@pytest.fixture(scope="session")
def interpreter():
    with pool("interpret") as workers:
        yield workers


@pytest.fixture(scope="session")
def interpret(interpreter):
    """Generates every direction for a case, and checks each against the reference."""
    return lambda case, points=1, **fields: interpreter.submit(
        harness.interpret, case.contract(**fields), points
    ).result()


@pytest.fixture(scope="session")
def compile_only():
    with pool("compile") as workers:
        yield lambda case: workers.submit(harness.compile_only, case.contract()).result()
