"""The GRPO loss from logits: a clipped policy gradient with a KL penalty, over masked tokens."""

import torch
from torch import nn

batch = 4
seq = 1024
vocab = 151936


class Model(nn.Module):
    def __init__(self, temperature=0.9, clip=0.2, beta=0.04):
        super().__init__()
        self.temperature, self.clip, self.beta = temperature, clip, beta

    def forward(self, logits, tokens, old_logp, ref_logp, advantages, mask):
        scores = logits[:, :-1].float() / self.temperature  # the last position predicts nothing
        logp = scores.log_softmax(-1).gather(-1, tokens[..., None]).squeeze(-1)
        ratio, gain = (logp - old_logp).exp(), advantages[:, None]
        clipped = ratio.clamp(1 - self.clip, 1 + self.clip)
        divergence = (ref_logp - logp).exp() - (ref_logp - logp) - 1
        loss = self.beta * divergence - torch.minimum(ratio * gain, clipped * gain)
        return ((loss * mask).sum(-1) / mask.sum(-1).clamp(min=1)).mean()


def get_inputs():
    """The old and the reference policy lie near this one, so that some ratios are clipped."""
    logits = torch.randn(batch, seq + 1, vocab, dtype=torch.bfloat16)
    tokens = torch.randint(0, vocab, (batch, seq))
    chosen = logits[:, :-1].gather(-1, tokens[..., None]).squeeze(-1).float() / 0.9
    logp = chosen - torch.tensor(float(vocab)).log() - 0.5 / 0.9**2
    old_logp, ref_logp = (logp + 0.2 * torch.randn(batch, seq) for _ in range(2))
    mask = torch.arange(seq) < torch.randint(seq // 2, seq + 1, (batch, 1))
    return [logits.requires_grad_(), tokens, old_logp, ref_logp, torch.randn(batch), mask]


def get_init_inputs():
    return []
