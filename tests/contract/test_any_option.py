"""Whatever is typed after --shape or --tolerance, it is read or refused by name."""

from contextlib import suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from warpwright.contract.contract import Contract, Reference, Tolerance, parse_tolerance
from warpwright.contract.errors import InputError
from warpwright.contract.shapes import parse_shapes

THOROUGH = settings(max_examples=250)
VALUES = [
    *("1", "0", "-3", "64..8", "1..9", "..", "1..2..3", "1.5..4", "1e999", "nan", "9" * 5000),
    *("True", "None", "(2,3)", "()", "[1]", "{1:2}", "'a'", "a", "2**9", "1j", "b'x'", "all", ""),
]


def pairs(*names):
    parts = (st.sampled_from(each) for each in ((*names, "", "**", "é", "\0"), "==: ", VALUES))
    return st.lists(st.tuples(*parts).map("".join), max_size=3).map(",".join)


@THOROUGH
@given(st.lists(pairs("rows", "hidden", "class"), min_size=1, max_size=2))
@example(["rows=1e999"])
def test_shapes_that_are_accepted_survive_the_store(texts):
    with suppress(InputError):
        cells, ranges = parse_shapes(texts)
        contract = Contract(reference=Reference(source=""), cells=cells, ranges=ranges)
        assert Contract.model_validate_json(contract.model_dump_json()) == contract


@THOROUGH
@given(pairs("rtol", "atol", "factor", "floor", "tf32") | st.sampled_from(VALUES))
def test_a_tolerance_that_is_accepted_survives_the_store(text):
    with suppress(InputError):
        tolerance = parse_tolerance(text) or Tolerance()
        assert Tolerance.model_validate_json(tolerance.model_dump_json()) == tolerance


@pytest.mark.parametrize(("text", "timed"), [("n=0..64", ["n=64", "n=1"]), ("n=0..0", ["n=0"])])
def test_a_range_from_zero_is_timed_where_there_is_work(text, timed):
    cells, (span,) = parse_shapes([text])
    assert ([cell.label for cell in cells], span.low) == (timed, 0)


def test_a_falling_range_is_shown_the_right_way_round():
    with pytest.raises(InputError, match=r"Write tokens=64\.\.8192"):
        parse_shapes(["tokens=8192..64"])
