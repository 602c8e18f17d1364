import pytest

from tests.evaluator.kit import task
from warpwright.contract.contract import Reference
from warpwright.contract.shapes import Cell
from warpwright.evaluator.shrink import shrink


def shrunk(*arguments, **keywords):
    return shrink(Reference(source=task(*arguments, **keywords)), Cell()).label


@pytest.mark.parametrize(
    ("forward", "inputs", "constants", "expected"),
    [
        ("return x", "torch.randn(rows, width)", "rows, width = 64, 1024", "default"),
        ("return x", "torch.randn(rows, width)", "rows, width = 8191, 4096", "rows=3"),
        ("return x", "torch.randn(rows, width)", "rows, width = 8, 151936", "rows=2,width=18944"),
        ("return x", "torch.randn(*shape)", "shape = (512, 2048)", "shape=(8,2048)"),
        ("return x.view(48, -1)", "torch.randn(rows, 4096)", "rows = 3072", "rows=3"),
        ("return x[1000]", "torch.randn(rows, 4096)", "rows = 4096", "rows=1024"),
        ("return x", "torch.randn(4096, 4096)", "", "default"),
        ("return x", "torch.bincount(torch.randint(9, (rows,)))", "rows = 4096", "default"),
    ],
)
def test_shrinking_changes_as_little_as_will_do(forward, inputs, constants, expected):
    assert shrunk(forward, inputs, constants) == expected


@pytest.mark.parametrize(
    ("forward", "inputs", "constants", "expected"),
    [
        ("return x @ x", "torch.randn(m, *rest)", "m, rest = 4096, (4096,)", "m=128,rest=(128,)"),
        ("return x", "torch.randn(m, n) + torch.eye(n)", "m, n = 4096, 4096", "m=256,n=256"),
        (
            "return x.view(2, heads, 128)",
            "torch.randn(2, width)",
            "width, heads = 1 << 17, 1024",
            "heads=256,width=32768",
        ),
    ],
)
def test_sizes_that_must_agree_shrink_together(forward, inputs, constants, expected):
    assert shrunk(forward, inputs, constants) == expected


def test_a_large_output_of_small_inputs_is_shrunk_too():
    assert shrunk("return x @ x.T", "torch.randn(n, 2)", "n = 1 << 20") == "n=512"


@pytest.mark.parametrize(
    ("layer", "side"),
    [("Conv3d(1, 1, 1)", 32), ("ConvTranspose3d(1, 1, 3, 2)", 16), ("Conv3d(1, 512, 5, 4)", 32)],
)
def test_a_convolution_shrinks_by_its_work_but_keeps_some_pixels(layer, side):
    inputs, init = "torch.randn(1, 1, side, side, side)", f"self.layer = nn.{layer}"
    assert shrunk("return self.layer(x).sum()", inputs, "side = 128", init) == f"side={side}"


def test_a_loop_keeps_enough_steps_to_be_recovered():
    forward = "for t in range(len(x)): x = x + 1\nreturn x"
    assert shrunk(forward, "torch.randn(steps, 4096)", "steps = 256") == "steps=16"


def test_many_channels_shrink_before_their_rows_get_short():
    init = "self.layer = nn.Conv1d(channels, channels, 3, groups=channels)"
    inputs, constants = "torch.randn(2, channels, steps)", "channels, steps = 2048, 1024"
    assert shrunk("return self.layer(x)", inputs, constants, init) == "channels=512,steps=64"
