"""A first attempt, as one might write it: it reads each row twice, in small blocks."""

import torch
import triton
import triton.language as tl
from torch import nn

CONFIG = {"BLOCK": 128, "num_warps": 4}
SPACE = {"BLOCK": [128, 512, 1024, 4096], "num_warps": [2, 4, 8]}


@triton.jit
def normalise(x_ptr, out_ptr, width, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64) * width
    squares = tl.zeros([BLOCK], tl.float32)
    for start in range(0, width, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row + columns, mask=columns < width, other=0.0)
        squares += x * x
    scale = tl.rsqrt(tl.sum(squares) + 1e-12)
    for start in range(0, width, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row + columns, mask=columns < width)
        tl.store(out_ptr + row + columns, x * scale, mask=columns < width)


class ModelNew(nn.Module):
    def forward(self, x):
        x = x.contiguous()
        out = torch.empty_like(x)
        normalise[(x.shape[0],)](x, out, x.shape[1], **CONFIG)
        return out
