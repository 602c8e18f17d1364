"""A bias, GELU and a per-channel scale: three passes over memory in PyTorch, and one fused."""

import torch
from torch import nn

tokens = 8192
hidden = 4096


class Model(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.bias = nn.Parameter(torch.randn(hidden, dtype=torch.bfloat16))
        self.scale = nn.Parameter(torch.rand(hidden, dtype=torch.bfloat16))

    def forward(self, x):
        return nn.functional.gelu(x + self.bias) * self.scale


def get_inputs():
    return [torch.randn(tokens, hidden, dtype=torch.bfloat16)]


def get_init_inputs():
    return [hidden]
