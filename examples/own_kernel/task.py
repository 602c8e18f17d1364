"""The reference for kernel.py: scale each row to unit length."""

import torch
from torch import nn

rows = 16384
width = 3000


class Model(nn.Module):
    def forward(self, x):
        return x * torch.rsqrt(x.square().sum(dim=-1, keepdim=True) + 1e-12)


def get_inputs():
    return [torch.randn(rows, width)]


def get_init_inputs():
    return []
