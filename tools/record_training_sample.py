"""Records sample_dumps/training: four steps of AdamW in fp32, against bf16 with a wrong weight decay."""

from collections import OrderedDict
from pathlib import Path

import torch
from torch import nn

import probe_tui

FOLDER = Path(__file__).parents[1] / "sample_dumps" / "training"


def train(name: str, in_bf16: bool, decay_of_vectors: float) -> None:
    torch.manual_seed(0)
    model = nn.Sequential(
        OrderedDict(embed=nn.Embedding(16, 16), norm=nn.RMSNorm(16), head=nn.Linear(16, 16, bias=False))
    )
    groups = [
        {"params": [model.embed.weight, model.head.weight]},
        {"params": [model.norm.weight], "weight_decay": decay_of_vectors},
    ]
    optimizer = torch.optim.AdamW(groups, lr=0.01, weight_decay=0.1)
    with probe_tui.record(model, FOLDER / name, overwrite=True) as recorder:
        for tokens in torch.randint(16, (4, 16)):
            with torch.autocast("cpu", enabled=in_bf16):
                loss = nn.functional.cross_entropy(model(tokens).float(), tokens)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            recorder.step()


if __name__ == "__main__":
    train("golden", in_bf16=False, decay_of_vectors=0.0)
    train("test", in_bf16=True, decay_of_vectors=0.1)
    train("test_healthy", in_bf16=True, decay_of_vectors=0.0)
