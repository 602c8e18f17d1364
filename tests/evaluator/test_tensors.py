import torch
from torch import nn

from warpwright.evaluator.tensors import call_with, named_state


def test_a_module_that_is_registered_twice_gets_its_own_weights_back():
    norm = nn.BatchNorm1d(4)
    model = nn.Sequential(norm, nn.Linear(4, 4), norm).eval()
    own = named_state(model)
    wide = {name: tensor.detach().double() for name, tensor in own.items()}
    assert call_with(model, wide, [torch.randn(2, 4).double()]).dtype == torch.float64
    assert all(tensor is own[name] for name, tensor in named_state(model).items())
