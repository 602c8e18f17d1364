"""Small models, and kernel files in plain PyTorch whose values and cost a test can choose."""

import inspect

import torch
from torch import nn

from warpwright.evaluator.capture.calls import Call
from warpwright.evaluator.whole_model.records import KERNEL_FILE, Swap
from warpwright.evaluator.whole_model.subject import Subject

FUSED_NORM = "torch.rms_norm(x, x.shape[-1:], self.weight, 1e-6)"


class Norm(nn.Module):
    def __init__(self, eps=1e-6):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(32) + 0.5)
        self.eps = eps

    def forward(self, x):
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + self.eps) * self.weight


class Mixer(nn.Module):
    """Called as transformers calls its attention."""

    def __init__(self):
        super().__init__()
        self.norm = Norm()

    def forward(self, hidden, turns, mask=None, cache=None, **kwargs):
        cos, sin = turns
        return self.norm(hidden) * cos + hidden.flip(-1) * sin, None


class Stack(nn.Module):
    def __init__(self, cache=None):
        super().__init__()
        self.layers = nn.ModuleList(Mixer() for _ in range(3))
        self.norm = Norm()
        self.cache = cache

    def forward(self, x):
        turns = x[:1].cos(), x[:1].sin()
        for layer in self.layers:
            x, _ = layer(hidden=x, turns=turns, mask=None, cache=self.cache, use_cache=False)
        return {"hidden": self.norm(x)}


def subject_of(model, *args, backward=False):
    return Subject(model, Call.of(inspect.signature(model.forward), args, {}), backward)


def swap_for(prospect, expression, folder=None):
    """A file whose forward returns `expression`; with `folder`, it is written there too."""
    source = (
        f"{prospect.task.source}\n\nclass ModelNew(Model):\n"
        f"    def forward(self, x, *others):\n        return ({expression},)\n"
    )
    if folder:
        (folder / prospect.name).mkdir(exist_ok=True)
        (folder / prospect.name / KERNEL_FILE).write_text(source)
    described = prospect.model_dump(include={"name", "module", "inputs"})
    return Swap(**described, code=prospect.task.code, source=source)
