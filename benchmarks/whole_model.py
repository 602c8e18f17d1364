"""Accelerate whole models, and time them beside eager PyTorch and torch.compile.

    python benchmarks/whole_model.py llama llama-training diffusion --out out/whole_model

`llama` needs transformers: Llama 3.2 1B's shape with random bf16 weights, on a prefill of
4 x 2048 tokens. `llama-training` is its loss and gradients on 4 x 512 tokens, with no optimiser.
`diffusion` is one resolution of a U-Net: two residual blocks with a time embedding.
`--tiny` shrinks them until they run without a GPU, where nothing is timed.
Exits with 1 if a model was timed and missed its target.
"""

import argparse
import sys
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

import warpwright
from warpwright.service.accelerate.result import read_acceleration

TARGETS = {"llama": 1.25, "llama-training": 1.0, "diffusion": 1.0}
"""Speed-ups over eager."""


def llama(tiny, tokens=2048):
    from transformers import AutoModelForCausalLM, LlamaConfig

    hidden, layers, vocabulary = (256, 2, 256) if tiny else (2048, 16, 128256)
    config = LlamaConfig(
        hidden_size=hidden,
        intermediate_size=4 * hidden,
        num_hidden_layers=layers,
        num_attention_heads=hidden // 64,
        num_key_value_heads=hidden // 256,
        vocab_size=vocabulary,
        tie_word_embeddings=True,
    )
    ids = torch.randint(vocabulary, (2, 8) if tiny else (4, tokens))
    return AutoModelForCausalLM.from_config(config).eval(), {"input_ids": ids, "use_cache": False}


def llama_training(tiny):
    model, inputs = llama(tiny, tokens=512)
    return model.train(), inputs | {"labels": inputs["input_ids"]}


class ResidualBlock(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.norm1, self.norm2 = nn.GroupNorm(32, channels), nn.GroupNorm(32, channels)
        self.conv1 = nn.Conv2d(channels, channels, 3, padding=1)
        self.conv2 = nn.Conv2d(channels, channels, 3, padding=1)
        self.time = nn.Linear(4 * channels, channels)

    def forward(self, x, time):
        hidden = self.conv1(functional.silu(self.norm1(x)))
        hidden = hidden + self.time(functional.silu(time))[:, :, None, None]
        return x + self.conv2(functional.silu(self.norm2(hidden)))


class DownBlock(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.blocks = nn.ModuleList(ResidualBlock(channels) for _ in range(2))
        self.down = nn.Conv2d(channels, channels, 3, stride=2, padding=1)

    def forward(self, x, time):
        for block in self.blocks:
            x = block(x, time=time)
        return self.down(x)


def diffusion(tiny):
    batch, channels, side = (2, 64, 4) if tiny else (8, 320, 128)
    x = torch.randn(batch, channels, side, side, dtype=torch.bfloat16)
    time = torch.randn(batch, 4 * channels, dtype=torch.bfloat16)
    return DownBlock(channels).eval(), {"x": x, "time": time}


MODELS = {"llama": llama, "llama-training": llama_training, "diffusion": diffusion}


def milliseconds(estimate):
    return f"{estimate.value / 1000:.2f}" if estimate else "-"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="+", choices=MODELS)
    parser.add_argument("--out", type=Path, default=Path("out/whole_model"))
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument("--top", type=int, default=4)
    parser.add_argument("--only", action="append", default=[], metavar="CLASS")
    parser.add_argument("--max-trials", type=int)
    parser.add_argument("--max-seconds", type=float)
    given = parser.parse_args()
    if not (given.tiny or torch.cuda.is_available()):
        parser.error("there is no GPU: add --tiny")

    rows, missed = [], False
    for name in given.names:
        torch.manual_seed(0)
        with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
            model, inputs = MODELS[name](given.tiny)
        for parameter in model.parameters():  # buffers, such as rotary frequencies, stay in fp32
            parameter.data = parameter.data.bfloat16()
        folder = warpwright.accelerate(
            model,
            inputs,
            top=given.top,
            only=given.only,
            out=given.out / name,
            model="none",
            backward=model.training,
            max_trials=given.max_trials,
            max_seconds=given.max_seconds,
        ).folder
        result = read_acceleration(folder)
        times = result.times
        figures = (times.eager, times.compiled, times.accelerated) if times else (None,) * 3
        rows.append([name, *map(milliseconds, figures), result.summary])
        missed |= times is not None and (result.speedup or 0) < TARGETS[name]

    print("| model | eager, ms | torch.compile, ms | accelerated, ms | |\n|---|--:|--:|--:|---|")
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))
    print(f"\n{times.device if times else 'No GPU'}, torch {torch.__version__}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
