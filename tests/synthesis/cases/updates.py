"""References that write into a small part of an input."""

from tests.synthesis.harness import Case

CACHE = {"c": "randn(3, 2, 40, 16)", "k": "randn(3, 2, 1, 16)"}
PLACE = CACHE | {"p": "torch.tensor([7])"}
PLACES = CACHE | {"p": "torch.tensor([5, -1, 5])"}
SLOTS = {
    "c": "randn(2, 50, 4, 16, dtype=bfloat16)",
    "k": "randn(n, 16, dtype=bfloat16)",
    "p": "torch.randperm(200)[:n]",
}
SIZES = ("n=37", "n=1", "n=6")
UPDATES = {
    "a slice": (Case("c[:, :, 9:10] = k * 2\nreturn c", CACHE), 1),
    "a number, in steps": (Case("c[1:, :, 3:30:4, -1] = 0.5\nreturn c", CACHE), 1),
    "a window in a window": (Case("c[2, :, 4] = k[0, :, 0].relu()\nreturn c", CACHE), 1),
    "twice, overlapping": (Case("c[:, :, 2:5] = k\nc[:, :, 4:6] = -k\nreturn c", CACHE), 2),
    "along an axis": (Case("c.index_copy_(2, p, k.tanh())\nreturn c", PLACE), 1),
    "one number": (
        Case("c.view(-1).index_copy_(0, p[0], k[0, 0, 0, 0] * 2)\nreturn c", PLACE),
        1,
    ),
    "a place for each row": (Case("c[arange(3), :, p] = k[:, :, 0] + 1\nreturn c", PLACES), 1),
    "a scatter": (
        Case("c.scatter_(2, p.abs().view(3, 1, 1, 1).expand_as(k), k * 3)\nreturn c", PLACES),
        1,
    ),
    "keys and values into pages": (
        Case(
            "c[0].view(-1, 16)[p] = F.rms_norm(k, (16,))\nc[1].view(-1, 16)[p] = k\nreturn c",
            SLOTS,
            shapes=SIZES,
        ),
        2,
    ),
    "through a table of pages": (
        Case("c[1, t[p // 4], p % 4] = k * 2\nreturn c", SLOTS | {"t": "torch.randperm(50)"}),
        1,
    ),
    "at a computed place": (
        Case("c[arange(3), 0, k[:, 0, 0].argmax(-1)] = k[:, 1, 0]\nreturn c", CACHE),
        2,
    ),
    "a projection": (
        Case(
            "c[0, :, 8:28] = x @ w\nreturn c",
            CACHE | {"x": "randn(2, 20, 32)", "w": "randn(32, 16)"},
        ),
        1,
    ),
    "then attention": (
        Case("c[:, :, p] = k * 2\nreturn (k @ c.mT / 4).softmax(-1) @ c", PLACE),
        2,
    ),
    "read beforehand": (Case("old = c[:, :, p] + 1\nc[:, :, 7:8] = k\nreturn old", PLACE), 2),
}
