"""Sampling probabilities at a temperature, over a large vocabulary."""

import torch
from torch import nn

sequences = 512
vocabulary = 65536


class Model(nn.Module):
    def forward(self, logits, temperature):
        return (logits.float() / temperature[:, None]).softmax(dim=-1)


def get_inputs():
    return [torch.randn(sequences, vocabulary, dtype=torch.bfloat16), torch.rand(sequences) + 0.5]


def get_init_inputs():
    return []
