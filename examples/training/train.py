"""Give a gated norm a kernel for both passes, and train it beside the original.

With no GPU the kernel is still written and checked, but the module then runs its own code.
"""

import copy

import torch
from torch import nn

import warpwright

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TOKENS, HIDDEN = (8192, 2048) if DEVICE == "cuda" else (32, 64)


class GatedNorm(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.norm = nn.RMSNorm(hidden, eps=1e-6)

    def forward(self, x, gate):
        return self.norm(x * nn.functional.silu(gate))


def train(module, inputs, target):
    optimiser = torch.optim.Adam(module.parameters(), lr=0.05)
    for _ in range(20):
        optimiser.zero_grad()
        loss = nn.functional.mse_loss(module(*inputs), target)
        loss.backward()
        optimiser.step()
    return loss.item()


def main():
    original = GatedNorm(HIDDEN).to(DEVICE)
    inputs = [torch.randn(TOKENS, HIDDEN, device=DEVICE) for _ in range(2)]
    target = 0.5 * original(*inputs).detach()

    fast = warpwright.optimize(copy.deepcopy(original), inputs, backward=True, model="none").module

    losses = [train(module, inputs, target) for module in (original, fast)]
    print(f"Loss after 20 steps: {losses[0]:.6f} with PyTorch, {losses[1]:.6f} with its stand-in.")
    torch.testing.assert_close(fast.state_dict(), original.state_dict(), rtol=1e-3, atol=1e-3)


if __name__ == "__main__":
    main()
