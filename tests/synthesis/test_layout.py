import ast

import pytest

from warpwright.synthesis.emit.layout import WIDTH, wrapped

SUM = " + ".join(f"index{n} * {n}000" for n in range(12))


@pytest.mark.parametrize(
    "line",
    [
        f"offsets = {SUM}",
        f"total += ({SUM}) * ({SUM})",
        f"tl.store(out_ptr + ({SUM}), value, mask=({SUM} >= 0) & (row < 3))",
        f"first, second = split({SUM}, 'a, (b + c')",
        f"grid = (min({SUM}, 132) if waves else {SUM[:40]}1,)",
    ],
)
def test_a_long_line_is_broken_without_changing_its_meaning(line):
    broken = wrapped(line)
    assert ast.dump(ast.parse(broken)) == ast.dump(ast.parse(line))
    assert max(map(len, broken.split("\n"))) <= WIDTH
