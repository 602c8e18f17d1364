"""Kernels that the stock interpreter gets wrong, or cannot run."""

import pytest

from tests.evaluator.kit import judge, kernel, task

BF16 = "torch.randn(256, dtype=torch.bfloat16)"
SQUARE = "m = tl.reshape(x, (16, 16))\ny = tl.reshape(tl.dot(m, m{}), (256,))"
MATMUL = "return (x.view(16, 16) @ x.view(16, 16)).flatten()"

CORRECT = {
    "bf16 arithmetic and products": (
        task("m = (x * 0.5 - x.abs()).view(16, 16)\nreturn (m @ m).flatten()", BF16),
        kernel("x = x * 0.5 - tl.abs(x)\n" + SQUARE.format("")),
    ),
    "casts that round to even": (
        task("return (x.bfloat16().float() / 2).clamp(-448, 448).to(torch.float8_e4m3fn)"),
        kernel(
            "y = (x.to(tl.bfloat16).to(tl.float32) / 2).to(tl.float8e4nv)",
            "return launch(x, torch.empty_like(x, dtype=torch.float8_e4m3fn))",
        ),
    ),
    "libdevice, inline PTX, loop counters and logic": (
        task(
            "y = x.tanh() + x.abs().log1p() + x.erf() + (-x.abs()).exp2()\n"
            "return y * ((x > 0) & (x < 1))"
        ),
        kernel(
            """
            y = libdevice.tanh(x) + libdevice.log1p(tl.abs(x)) + tl.erf(x)
            for one in range(1, 2):
                y += one.to(tl.float32) * tl.inline_asm_elementwise(
                    "ex2.approx.ftz.f32 $0, $1;", "=f,f", [-tl.abs(x)], tl.float32, True, 1
                )
            y = tl.where(x > 0 and x < 1, y, 0)
            """
        ),
    ),
    "inline PTX that moves the bits of packed elements": (
        task(
            "return (x >> 7).short() << 8 | (x ^ 5).short() & 63",
            "torch.randint(-128, 128, (n,), dtype=torch.int8)",
        ),
        kernel(
            """
            y = tl.inline_asm_elementwise(
                "{ .reg .b32 t; xor.b32 t, $2, 0x05050505; lop3.b32 t, t, 0x3f3f3f3f, 0, 0xEA; "
                "prmt.b32 $0, t, $2, 0xD1C0; prmt.b32 $1, t, $2, 0xF3E2; }",
                "=r,=r,r", [x], dtype=tl.int16, is_pure=True, pack=4,
            )
            """,
            "return launch(x, torch.empty_like(x, dtype=torch.int16))",
        ),
    ),
    "indices that are negative, wrap, widen and broadcast": (
        task(
            """
            i = torch.arange(256, dtype=torch.int32) - 100
            y = i.div(7, rounding_mode="trunc") + i.fmod(-7) + (1000 - i) // 3 + (i >= 5)
            y = y + (i * 2**30 < 0) + (i.long() * 2**30 > 2**32) + (i[:, None] <= i).sum(1)
            return x.flip(0) * y
            """,
            "torch.randn(256)",
        ),
        kernel(
            """
            i = index - 100
            y = i // 7 + i % -7 + (1000 - i) // 3 + (i >= 5) + (i * 2**30 < 0)
            y += (tl.cast(2**30, tl.int64) * i > 2**32) + tl.sum((i[:, None] <= i).to(tl.int32), 1)
            y = tl.load(x_ptr + 256 + -1 + (0 - index)) * y
            """
        ),
    ),
    "scans and reductions of one's own": (
        task(
            "return x.flip(0).cummax(0).values.flip(0) - x.amin() + x.cumsum(0)", "torch.randn(256)"
        ),
        kernel(
            "y = tl.associative_scan(x, 0, larger, reverse=True)"
            " + tl.reduce(-x, 0, larger) + x.cumsum(0)",
            preamble="@triton.jit\ndef larger(a, b):\n    return tl.where(a > b, a, b)",
        ),
    ),
    "programs that wait for each other": (
        task("return x * 2", "torch.randn(768)"),
        kernel(
            """
            arrived = (out_ptr + n).to(tl.pointer_type(tl.int32))
            tl.atomic_add(arrived, 1)
            while tl.load(arrived, volatile=True) < tl.num_programs(0):
                pass
            y = x * 2
            """,
            "return launch(x, x.new_zeros(769))[:768]",
        ),
    ),
    "tensor descriptors": (
        task("return x * 2", "torch.randn(20, 32, dtype=torch.bfloat16)"),
        kernel(
            forward="""
                from triton.tools.tensor_descriptor import TensorDescriptor
                out = torch.empty_like(x)
                tiles[(2,)](*(TensorDescriptor.from_tensor(t, [16, 32]) for t in (x, out)))
                return out
            """,
            preamble="""
                @triton.jit
                def tiles(x, out):
                    at = tl.program_id(0) * 16
                    out.store([at, 0], x.load([at, 0]) * 2)
            """,
        ),
    ),
}


@pytest.mark.parametrize("name", CORRECT)
def test_runs(executor, name):
    verdict = judge(executor, *CORRECT[name])
    assert verdict.correct, verdict.reason


def test_an_fp32_dot_is_tf32_unless_it_asks_for_more(executor):
    fp32 = task(MATMUL, "torch.randn(256)")
    assert "lower precision" in judge(executor, fp32, kernel(SQUARE.format(""))).reason
    assert judge(executor, fp32, kernel(SQUARE.format(", input_precision='ieee'"))).correct


def test_what_cannot_be_interpreted_is_compiled_and_called_unverified(executor):
    body = 'y = tl.inline_asm_elementwise("v_add_f32 $0, $1, $1", "=v,v", [x], tl.float32, True, 1)'
    verdict = judge(executor, task(), kernel(body), terms={"target": "gfx942"})
    assert (verdict.correct, verdict.fault) == (False, "unverified")


def test_a_kernel_must_fit_the_shared_memory_of_its_target(executor):
    body = "y = tl.gather(tl.load(x_ptr + tl.arange(0, 32768) % n), index, 0) * 2"
    verdict = judge(executor, task(), kernel(body), terms={"target": "gfx942"})
    assert verdict.fault == "compile-error"
    assert "shared memory" in verdict.reason
