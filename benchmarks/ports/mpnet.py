"""MPNet's sentence embeddings, against a server with static shapes. Hooks and torch.save.

The port pads to a fixed length, stores weights as [in, out], fuses q, k and v, and uses SDPA.
Its GELU is part of a matrix product, and its residual sums are part of the norms.
"""

import math
from pathlib import Path

import torch
from safetensors.torch import save_file
from study import Bug, hooked, keyed
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModel, AutoTokenizer

MODEL = "sentence-transformers/all-mpnet-base-v2"
LAYERS, WIDTH, HEADS, VOCABULARY, BUCKETS = 3, 768, 12, 30527, 32
LENGTH, PAD = 32, 1
TEXTS = [
    "The ferry to the island runs twice a day in winter, unless the harbour freezes or a storm is forecast.",
    "How long should lentils be soaked?",
    "She repaired the bicycle with parts from the flea market.",
]


class Gemm(nn.Module):
    def __init__(self, inputs: int, outputs: int, gelu: bool = False) -> None:
        super().__init__()
        self.w, self.b = nn.Parameter(torch.empty(inputs, outputs)), nn.Parameter(torch.empty(outputs))
        self.gelu = gelu

    def forward(self, x: Tensor) -> Tensor:
        y = torch.addmm(self.b, x.flatten(0, 1), self.w).unflatten(0, x.shape[:2])
        return functional.gelu(y) if self.gelu else y


class SkipNorm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.w, self.b = nn.Parameter(torch.empty(WIDTH)), nn.Parameter(torch.empty(WIDTH))

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return functional.layer_norm(x + skip, (WIDTH,), self.w, self.b)


class Fmha(nn.Module):
    def forward(self, qkv: Tensor, bias: Tensor) -> Tensor:
        q, k, v = qkv.unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        return functional.scaled_dot_product_attention(q, k, v, bias).transpose(1, 2).flatten(2)


class Unit(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv, self.fmha, self.proj = Gemm(WIDTH, 3 * WIDTH), Fmha(), Gemm(WIDTH, WIDTH)
        self.fc_in, self.fc_out = Gemm(WIDTH, 4 * WIDTH, gelu=True), Gemm(4 * WIDTH, WIDTH)
        self.skip_ln1, self.skip_ln2 = SkipNorm(), SkipNorm()

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        x = self.skip_ln1(self.proj(self.fmha(self.qkv(x), bias)), x)
        return self.skip_ln2(self.fc_out(self.fc_in(x)), x)


def buckets() -> Tensor:
    ahead = torch.arange(LENGTH) - torch.arange(LENGTH)[:, None]
    distance = ahead.abs()
    far = 8 + (torch.log(distance.clamp(min=8) / 8) / math.log(16) * 8).long()
    return torch.where(distance < 8, distance, far.clamp(max=15)) + 16 * (ahead > 0)


class Embedder(nn.Module):
    def __init__(self, bug: str) -> None:
        super().__init__()
        self.tok, self.pos, self.emb_ln = (
            nn.Embedding(VOCABULARY, WIDTH),
            nn.Embedding(514, WIDTH),
            SkipNorm(),
        )
        self.rel_table = nn.Parameter(torch.empty(HEADS, BUCKETS))
        self.units = nn.ModuleList(Unit() for _ in range(LAYERS))
        self.bug = bug

    def forward(self, ids: Tensor) -> Tensor:
        real = ids != PAD
        # Positions count on from the padding's index.
        positions = real.cumsum(1) * real + (0 if self.bug == "position_offset" else PAD)
        x = self.emb_ln(self.tok(ids), self.pos(positions))
        padding = x.new_zeros(ids.shape).masked_fill(~real, -math.inf)[:, None, None]
        bias = self.rel_table[:, buckets()] + padding
        for index, unit in enumerate(self.units):
            x = unit(x, padding if index and self.bug == "bias_in_first_only" else bias)
        pooled = x.float().mean(1) if self.bug == "pooled_padding" else (x.float() * real[..., None]).sum(1)
        return functional.normalize(pooled)


def convert(source: dict[str, Tensor], bug: str, dtype: torch.dtype) -> dict[str, Tensor]:
    table = source["encoder.relative_attention_bias.weight"]
    weights = {
        "tok.weight": source["embeddings.word_embeddings.weight"],
        "pos.weight": source["embeddings.position_embeddings.weight"],
        "rel_table": table.reshape(HEADS, BUCKETS) if bug == "reshaped_table" else table.T,
    }
    parts = {"emb_ln": ["embeddings.LayerNorm"]}
    for index in range(LAYERS):
        new, old = f"units.{index}", f"encoder.layer.{index}"
        order = "kqv" if (bug, index) == ("sorted_qkv", 1) else "qkv"
        parts[f"{new}.qkv"] = [f"{old}.attention.attn.{name}" for name in order]
        parts[f"{new}.proj"] = [f"{old}.attention.attn.o"]
        parts[f"{new}.skip_ln1"] = [f"{old}.attention.LayerNorm"]
        parts[f"{new}.fc_in"] = [f"{old}.intermediate.dense"]
        parts[f"{new}.fc_out"] = [f"{old}.output.dense"]
        parts[f"{new}.skip_ln2"] = [f"{old}.output.LayerNorm"]
    for new, olds in parts.items():
        weights[f"{new}.w"] = torch.cat([source[f"{old}.weight"] for old in olds]).t()
        weights[f"{new}.b"] = torch.cat([source[f"{old}.bias"] for old in olds])
    if bug == "lost_beta":
        weights["units.2.skip_ln1.b"] = torch.zeros(WIDTH)
    return {name: value.to(dtype).contiguous() for name, value in weights.items()}


def attention(index: int, *parts: str) -> list[str]:
    return [f"encoder.layer.{index}.attention.attn{part}" for part in ("", *parts)]


class MPNet:
    suffix = ".pt"
    bugs = (
        Bug("position_offset", keyed("embeddings", "embeddings.position_embeddings")),
        Bug("bias_in_first_only", keyed(*attention(1, ".o"))),
        Bug("pooled_padding", keyed("sentence_embedding")),
        Bug(
            "reshaped_table",
            keyed("encoder.relative_attention_bias", *attention(0, ".o")),
            weight=keyed("encoder.relative_attention_bias.weight"),
        ),
        Bug(
            "sorted_qkv",
            keyed(*attention(1, ".q", ".k", ".o")),
            bf16=True,
            weight=r"layer\.1\.attention\.attn\.[qk]\.(weight|bias)$",
        ),
        Bug(
            "lost_beta",
            keyed("encoder.layer.2.attention", "encoder.layer.2.attention.LayerNorm"),
            weight=keyed("encoder.layer.2.attention.LayerNorm.bias"),
        ),
    )

    def __init__(self) -> None:
        self.reference = AutoModel.from_pretrained(MODEL, num_hidden_layers=LAYERS, add_pooling_layer=False)
        self.batch = AutoTokenizer.from_pretrained(MODEL)(TEXTS, padding=True, return_tensors="pt")

    def golden(self, path: Path) -> Tensor:
        with hooked(self.reference) as outputs:
            hidden = self.reference(**self.batch).last_hidden_state
        mask = self.batch["attention_mask"][..., None]
        embedding = functional.normalize((hidden * mask).sum(1) / mask.sum(1))
        torch.save(outputs | {"sentence_embedding": embedding}, path)
        return embedding

    def test(self, path: Path, bug: str, dtype: torch.dtype) -> Tensor:
        model = Embedder(bug).to(dtype).eval()
        model.load_state_dict(convert(self.reference.state_dict(), bug, dtype))
        ids = self.batch["input_ids"]
        with hooked(model) as outputs:
            vectors = model(functional.pad(ids, (0, LENGTH - ids.shape[1]), value=PAD))
        torch.save(outputs | {"vectors": vectors}, path)
        return vectors

    def save_converted(self, file: Path, bug: str, dtype: torch.dtype) -> None:
        save_file(convert(self.reference.state_dict(), bug, dtype), file)
