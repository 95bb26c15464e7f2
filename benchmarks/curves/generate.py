"""Train small models, healthy and faulty, and write each run's curves as JSON lines.

usage: generate.py FOLDER [MODEL ...]

A run is FOLDER/MODEL/VARIANT.jsonl. `golden` is fp32. Every fault is planted on top of a healthy
difference, in fp32 (another summation order) and in bf16. Needs torch.
"""

import json
import math
import os
import sys
from itertools import pairwise
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

STEPS, FAULT_STEP, BATCH = 300, 120, 16
FAULTS = ("lost_state", "other_data", "rate_doubled", "bad_batch", "undivided", "not_zeroed", "stale_weights")
TEXT = torch.tensor(list(Path(os.__file__).read_bytes())).clamp(max=127)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(128, 32), nn.Embedding(24, 32)
        layer = nn.TransformerEncoderLayer(32, 2, 64, 0.0, "gelu", batch_first=True, norm_first=True)
        self.layers = nn.TransformerEncoder(layer, 2, nn.LayerNorm(32), enable_nested_tensor=False)
        self.head = nn.Linear(32, 128)

    def forward(self, x):
        mask = nn.Transformer.generate_square_subsequent_mask(x.shape[1])
        return self.head(self.layers(self.tokens(x) + self.positions.weight, mask, is_causal=True))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.cell, self.head = (
            nn.Embedding(128, 16),
            nn.GRU(16, 32, batch_first=True),
            nn.Linear(32, 128),
        )

    def forward(self, x):
        return self.head(self.cell(self.tokens(x))[0])


class Experts(nn.Module):
    """Top-1 routing, whose near-ties flip with rounding."""

    def __init__(self):
        super().__init__()
        self.tokens, self.router, self.head = nn.Embedding(128, 16), nn.Linear(32, 4), nn.Linear(32, 128)
        self.experts = nn.ModuleList(mlp(32, 48, 32) for _ in range(4))

    def forward(self, x):
        hidden = self.tokens(x)
        hidden = torch.cat([hidden, functional.pad(hidden, (0, 0, 1, -1))], -1)
        weight, choice = self.router(hidden).softmax(-1).max(-1, keepdim=True)
        routed = sum(expert(hidden) * (choice == index) for index, expert in enumerate(self.experts))
        return self.head(hidden + weight * routed)


def mlp(*widths):
    layers = [part for sizes in pairwise(widths) for part in (nn.Linear(*sizes), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def convolutional():
    block = lambda ins, outs: [nn.Conv2d(ins, outs, 3, 2, 1), nn.GroupNorm(2, outs), nn.ReLU()]  # noqa: E731
    return nn.Sequential(
        nn.Unflatten(1, (1, 8, 8)), *block(1, 8), *block(8, 16), nn.Flatten(), nn.Linear(64, 10)
    )


def text_batch(random):
    starts = torch.randint(len(TEXT) - 25, (BATCH, 1), generator=random)
    window = TEXT[starts + torch.arange(25)]
    return window[:, :-1], window[:, 1:]


def cluster_batch(random, spread=3.0):
    centres = torch.randn(10, 64, generator=torch.Generator().manual_seed(5))
    labels = torch.randint(10, (BATCH,), generator=random)
    return (centres[labels] + spread * torch.randn(BATCH, 64, generator=random)) / spread, labels


def easy_batch(random):
    return cluster_batch(random, 1.2)


def adam(parameters):
    return torch.optim.AdamW(parameters)


def momentum(parameters):
    return torch.optim.SGD(parameters, momentum=0.9)


MODELS = {  # the model, its batches, its optimizer, its peak learning rate
    "transformer": (Transformer, text_batch, adam, 3e-3),
    "mlp": (lambda: mlp(64, 64, 64, 10), cluster_batch, adam, 3e-3),
    "cnn": (convolutional, cluster_batch, momentum, 0.05),
    "overfit": (lambda: mlp(64, 64, 64, 10), easy_batch, adam, 1e-2),
    "hot_transformer": (Transformer, text_batch, adam, 3e-2),
    "gru": (Recurrent, text_batch, adam, 1e-2),
    "experts": (Experts, text_batch, adam, 1e-2),
    "sgd_transformer": (Transformer, text_batch, momentum, 0.3),
    "deep_mlp": (lambda: mlp(64, 48, 48, 48, 48, 10), cluster_batch, momentum, 0.05),
}


def train(name, numerics, fault="", steps=STEPS):
    make_model, next_batch, make_optimizer, peak = MODELS[name]
    torch.manual_seed(0)
    model, random = make_model(), torch.Generator().manual_seed(1)
    optimizer = make_optimizer(model.parameters())
    parts = 2 if numerics == "reordered" else 1
    half = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(numerics)
    scale = 1024 if numerics == "fp16" else 1
    for step in range(1, steps + 1):
        starts, lasts = (fault if step == FAULT_STEP else ""), (fault if step >= FAULT_STEP else "")
        if starts == "lost_state":
            optimizer = make_optimizer(model.parameters())
        if starts == "other_data":
            random.manual_seed(2)
        if step == FAULT_STEP - 10:
            earlier = {key: value.clone() for key, value in model.state_dict().items()}
        if starts == "stale_weights":
            model.load_state_dict(earlier)
        rate = peak * min(step / 20, 0.55 + 0.45 * math.cos(math.pi * step / steps))
        optimizer.param_groups[0]["lr"] = rate = rate * (2 if lasts == "rate_doubled" else 1)
        inputs, labels = next_batch(random)
        if starts == "bad_batch":
            labels = labels.roll(1, 0)
        if lasts != "not_zeroed":
            model.zero_grad()
        total = 0.0
        for x, y in zip(inputs.chunk(parts), labels.chunk(parts), strict=True):
            with torch.autocast("cpu", half, enabled=half is not None):
                logits = model(x)
            loss = functional.cross_entropy(logits.float().flatten(0, -2), y.flatten()) / parts
            (loss * scale * (2 if lasts == "undivided" else 1)).backward()
            total += loss.item()
        for parameter in model.parameters() if scale > 1 else ():
            parameter.grad /= scale
        norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0).item()
        optimizer.step()
        yield {"step": step, "loss": total, "grad_norm": norm, "learning_rate": rate}


def main():
    torch.set_num_threads(1)
    for name in sys.argv[2:] or MODELS:
        runs = {kind: train(name, kind) for kind in ("golden", "reordered", "bf16", "fp16")}
        runs |= {f"long_{kind}": train(name, kind, steps=1500) for kind in ("golden", "reordered", "bf16")}
        for kind in ("reordered", "bf16"):
            runs |= {f"{kind}+{fault}": train(name, kind, fault, STEPS) for fault in FAULTS}
        folder = Path(sys.argv[1], name)
        folder.mkdir(parents=True, exist_ok=True)
        for variant, records in runs.items():
            (folder / f"{variant}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))


if __name__ == "__main__":
    main()
