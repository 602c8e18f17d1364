X = {"x": "randn(n, 40)"}
XY = {"x": "randn(n, 40)", "y": "randn(n, 40)"}
CUBE = {"x": "randn(3, 12, 20)"}
IMAGE = {"x": "randn(2, 8, 10, 12)"}
INTS = {
    "i": "randint(-50, 50, (n, 40))",
    "j": "randint(1, 9, (40,)) * (randint(0, 2, (40,)) * 2 - 1)",
}
LONG = {"x": "randn(3, 9001) * 3"}
RANGE = ("n=1..70", "n=7")


def heads(*shapes, dtype="float16"):
    return {
        name: f"randn({shape}, dtype=torch.{dtype})"
        for name, shape in zip("qkv", shapes, strict=True)
    }


QKV = heads(*["1, 2, 150, 24"] * 3)
