"""Runs a transformer forward and backward under msprobe. It needs the interpreter that has msprobe."""

import argparse
import json
import tempfile
from pathlib import Path

import torch
from msprobe.pytorch import PrecisionDebugger
from torch import Tensor, nn
from torch.nn import functional

BATCH, HEADS, VOCABULARY = 2, 4, 1000
WRONG_EPS = 1e-2


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv, self.proj = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.proj(mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.ln1, self.attn, self.ln2 = nn.LayerNorm(width), Attention(width), nn.LayerNorm(width)
        self.fc1, self.fc2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attn(self.ln1(x))
        return x + self.fc2(functional.gelu(self.fc1(self.ln2(x))))


class Transformer(nn.Module):
    def __init__(self, blocks: int, width: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(blocks))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, VOCABULARY, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embed(tokens)
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--task", choices=("tensor", "statistics"), required=True)
    for size in ("blocks", "width", "tokens", "micro-batches"):
        parser.add_argument(f"--{size}", type=int, required=True)
    parser.add_argument("--wrong-norm", help="the path of a LayerNorm that gets another eps")
    return parser.parse_args()


def debugger_for(task: str, folder: Path) -> PrecisionDebugger:
    config = {"task": task, "level": "mix", "dump_path": str(folder), "rank": [], "step": []}
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "config.json")
        path.write_text(json.dumps({**config, task: {"scope": [], "list": [], "data_mode": ["all"]}}))
        return PrecisionDebugger(config_path=str(path))


def main() -> None:
    options = parse_options()
    torch.manual_seed(0)
    model = Transformer(options.blocks, options.width)
    if options.wrong_norm:
        model.get_submodule(options.wrong_norm).eps = WRONG_EPS
    micro_batches = list(torch.randint(VOCABULARY, (options.micro_batches, 2, BATCH, options.tokens)))
    debugger = debugger_for(options.task, options.folder)
    debugger.start(model, rank_id=0)
    for tokens, labels in micro_batches:
        functional.cross_entropy(model(tokens).flatten(0, 1), labels.flatten()).backward()
    debugger.stop()
    debugger.step()


if __name__ == "__main__":
    main()
