"""MiniLM on a padded batch, against an embedding server's encoder. Both are recorded.

The port packs the real tokens into one axis, and fuses q, k and v, and each residual with its norm.
"""

from itertools import pairwise
from pathlib import Path

import torch
from study import Bug, recorded
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModel, AutoTokenizer

import probe_tui

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LAYERS, WIDTH, HEADS, EPS = 4, 384, 12, 1e-12
TEXTS = [
    "How do I descale a kettle?",
    "The night train to Vienna was two hours late, so we had breakfast in the dining car.",
    "Otters hold hands while they sleep on the water.",
]


class Embed(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tok = nn.Embedding(30522, WIDTH)
        self.pos = nn.Embedding(512, WIDTH)
        self.segment = nn.Parameter(torch.empty(WIDTH))
        self.norm = nn.LayerNorm(WIDTH, EPS)

    def forward(self, ids: Tensor, positions: Tensor) -> Tensor:
        return self.norm(self.tok(ids) + self.pos(positions) + self.segment)


class AddNorm(nn.LayerNorm):
    def forward(self, x: Tensor, residual: Tensor) -> Tensor:
        return super().forward(x + residual)


class VarlenAttention(nn.Module):
    def forward(self, qkv: Tensor, offsets: Tensor) -> Tensor:
        heads = qkv.unflatten(1, (3, HEADS, -1)).permute(1, 2, 0, 3)
        parts = [
            functional.scaled_dot_product_attention(*heads[:, :, start:end])
            for start, end in pairwise(offsets.tolist())
        ]
        return torch.cat(parts, 1).transpose(0, 1).flatten(1)


class Block(nn.Module):
    def __init__(self, index: int, bug: str) -> None:
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.attn = VarlenAttention()
        self.proj = nn.Linear(WIDTH, WIDTH)
        self.attn_norm = AddNorm(WIDTH, EPS)
        self.up = nn.Linear(WIDTH, 4 * WIDTH)
        self.down = nn.Linear(4 * WIDTH, WIDTH, bias=(bug, index) != ("no_bias", 1))
        self.ffn_norm = AddNorm(WIDTH, EPS)
        self.bug = bug

    def forward(self, x: Tensor, offsets: Tensor) -> Tensor:
        attended = self.attn_norm(self.proj(self.attn(self.qkv(x), offsets)), x)
        inner = functional.gelu(self.up(attended), approximate="tanh" if self.bug == "tanh_gelu" else "none")
        return self.ffn_norm(self.down(inner), x if self.bug == "stale_residual" else attended)


class Encoder(nn.Module):
    def __init__(self, bug: str) -> None:
        super().__init__()
        self.embed = Embed()
        self.blocks = nn.ModuleList(Block(index, bug) for index in range(LAYERS))
        self.cls_head = nn.Linear(WIDTH, WIDTH)
        self.bug = bug

    def forward(self, ids: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        positions = torch.arange(len(ids))
        if self.bug != "running_positions":
            positions -= offsets[:-1].repeat_interleave(offsets.diff())
        x = self.embed(ids, positions)
        for block in self.blocks:
            x = block(x, offsets[[0, -1]] if self.bug == "one_sequence" else offsets)
        return x, self.cls_head(x[offsets[:-1]]).tanh()


def convert(source: dict[str, Tensor], bug: str) -> dict[str, Tensor]:
    weights = {
        "embed.tok.weight": source["embeddings.word_embeddings.weight"],
        "embed.pos.weight": source["embeddings.position_embeddings.weight"],
        "embed.segment": source["embeddings.token_type_embeddings.weight"][0],
    }
    parts = {"embed.norm": ["embeddings.LayerNorm"], "cls_head": ["pooler.dense"]}
    for index in range(LAYERS):
        order = ("query", "value", "key") if (bug, index) == ("swapped_kv", 2) else ("query", "key", "value")
        for new, olds in {
            "qkv": [f"attention.self.{name}" for name in order],
            "proj": ["attention.output.dense"],
            "attn_norm": ["attention.output.LayerNorm"],
            "up": ["intermediate.dense"],
            "down": ["output.dense"],
            "ffn_norm": ["output.LayerNorm"],
        }.items():
            parts[f"blocks.{index}.{new}"] = [f"encoder.layer.{index}.{old}" for old in olds]
    for new, olds in parts.items():
        for kind in ("weight", "bias"):
            weights[f"{new}.{kind}"] = torch.cat([source[f"{old}.{kind}"] for old in olds])
    return weights


class MiniLM:
    suffix = ""
    bugs = (
        Bug(
            "running_positions",
            recorded(
                "embeddings",
                "embeddings.position_embeddings",
                inputs=("embeddings.position_embeddings", "embeddings.LayerNorm"),
            ),
        ),
        Bug(
            "one_sequence",
            recorded(
                "encoder.layer.0.attention.self",
                inputs=("encoder.layer.0.attention.output", "encoder.layer.0.attention.output.dense"),
            ),
        ),
        Bug(
            "tanh_gelu",
            recorded(
                "encoder.layer.0.intermediate",
                "encoder.layer.0.intermediate.intermediate_act_fn",
                inputs=("encoder.layer.0.output", "encoder.layer.0.output.dense"),
            ),
        ),
        Bug("no_bias", recorded("encoder.layer.1.output.dense")),
        Bug(
            "swapped_kv",
            recorded(*(f"encoder.layer.2.attention.self{part}" for part in ("", ".key", ".value"))),
            bf16=True,
        ),
        Bug(
            "stale_residual",
            recorded(
                "encoder.layer.0",
                "encoder.layer.0.output",
                "encoder.layer.0.output.LayerNorm",
                inputs=("encoder.layer.0.output.LayerNorm",),
            )
            # The residual itself.
            + r"|layer\.0\.output\.BertOutput\.forward\.0\.input\.1$",
            bf16=True,
        ),
    )

    def __init__(self) -> None:
        self.reference = AutoModel.from_pretrained(MODEL, num_hidden_layers=LAYERS)
        self.batch = AutoTokenizer.from_pretrained(MODEL)(TEXTS, padding=True, return_tensors="pt")
        self.real = self.batch["attention_mask"].bool()

    def golden(self, path: Path) -> Tensor:
        with probe_tui.record(self.reference, path):
            output = self.reference(**self.batch)
        return torch.cat([output.last_hidden_state[self.real], output.pooler_output])

    def test(self, path: Path, bug: str, dtype: torch.dtype) -> Tensor:
        model = Encoder(bug).to(dtype).eval()
        model.load_state_dict(convert(self.reference.state_dict(), bug), strict=bug != "no_bias")
        offsets = functional.pad(self.real.sum(1).cumsum(0), (1, 0)).int()
        with probe_tui.record(model, path):
            output = model(self.batch["input_ids"][self.real], offsets)
        return torch.cat(output)
