"""T5 in one teacher-forced pass, against an engine that decodes token by token. Both are recorded.

The port has a KV cache, projects the encoder's output once, fuses projections, and uses SDPA.
"""

import math
from pathlib import Path

import torch
from study import Bug, recorded
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoTokenizer, T5ForConditionalGeneration

import probe_tui

MODEL = "google-t5/t5-small"
LAYERS, WIDTH, HEADS, VOCABULARY = 3, 512, 8, 32128
SOURCES = [
    "translate English to German: The old bridge over the river is closed until the end of May.",
    "translate English to French: My sister grows tomatoes on her balcony.",
]
TARGETS = [
    "Die alte Brücke über den Fluss ist bis Ende Mai gesperrt.",
    "Ma soeur cultive des tomates sur son balcon.",
]
STEPS = 7

Cache = list[Tensor]


def linear(inputs: int, outputs: int) -> nn.Linear:
    return nn.Linear(inputs, outputs, bias=False)


def attend(q: Tensor, kv: Tensor, bias: Tensor | None, bug: str) -> Tensor:
    q, k, v = (x.unflatten(2, (HEADS, -1)).transpose(1, 2) for x in (q, *kv.chunk(2, -1)))
    scale = None if bug == "default_scale" else 1.0
    return functional.scaled_dot_product_attention(q, k, v, bias, scale=scale).transpose(1, 2).flatten(2)


class RelativeBias(nn.Module):
    def __init__(self, causal: bool) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.empty(HEADS, 32))
        self.causal = causal

    def forward(self, queries: Tensor, keys: int) -> Tensor:
        back = queries[:, None] - torch.arange(keys)
        exact = 16 if self.causal else 8
        distance = back.clamp(min=0) if self.causal else back.abs()
        far = exact + (torch.log(distance.clamp(min=1) / exact) / math.log(128 / exact) * exact).long()
        bucket = torch.where(distance < exact, distance, far.clamp(max=2 * exact - 1))
        return self.table[None, :, bucket if self.causal else bucket + 16 * (back < 0)]


class SelfAttention(nn.Module):
    def __init__(self, bug: str) -> None:
        super().__init__()
        self.qkv, self.out, self.bug = linear(WIDTH, 3 * WIDTH), linear(WIDTH, WIDTH), bug

    def forward(self, x: Tensor, bias: Tensor, cache: Cache | None) -> Tensor:
        q, kv = self.qkv(x).split([WIDTH, 2 * WIDTH], -1)
        if cache is not None:
            cache.append(kv)
            kv = torch.cat(cache, 1)
        return self.out(attend(q, kv, bias, self.bug))


class CrossAttention(nn.Module):
    def __init__(self, bug: str) -> None:
        super().__init__()
        self.q, self.out, self.bug = linear(WIDTH, WIDTH), linear(WIDTH, WIDTH), bug

    def forward(self, x: Tensor, memory: Tensor, mask: Tensor) -> Tensor:
        return self.out(attend(self.q(x), memory, None if self.bug == "no_cross_mask" else mask, self.bug))


class EncoderLayer(nn.Module):
    def __init__(self, bug: str) -> None:
        super().__init__()
        self.attn_norm, self.attn = nn.RMSNorm(WIDTH, 1e-6), SelfAttention(bug)
        self.ffn_norm = nn.RMSNorm(WIDTH, 1e-6)
        self.ffn = nn.Sequential(linear(WIDTH, 4 * WIDTH), nn.ReLU(), linear(4 * WIDTH, WIDTH))

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        x = x + self.attn(self.attn_norm(x), bias, None)
        return x + self.ffn(self.ffn_norm(x))


class DecoderLayer(EncoderLayer):
    def __init__(self, bug: str) -> None:
        super().__init__(bug)
        self.cross_norm, self.cross = nn.RMSNorm(WIDTH, 1e-6), CrossAttention(bug)

    def forward(self, x: Tensor, bias: Tensor, cache: Cache, memory: Tensor, mask: Tensor) -> Tensor:
        x = x + self.attn(self.attn_norm(x), bias, cache)
        x = x + self.cross(self.cross_norm(x), memory, mask)
        return x + self.ffn(self.ffn_norm(x))


class Engine(nn.Module):
    def __init__(self, bug: str) -> None:
        super().__init__()
        self.embed, self.head = nn.Embedding(VOCABULARY, WIDTH), linear(WIDTH, VOCABULARY)
        self.head.weight = self.embed.weight
        self.enc_bias, self.dec_bias = RelativeBias(causal=False), RelativeBias(causal=True)
        self.enc = nn.ModuleList(EncoderLayer(bug) for _ in range(LAYERS))
        self.dec = nn.ModuleList(DecoderLayer(bug) for _ in range(LAYERS))
        self.cross_kv = nn.ModuleList(linear(WIDTH, 2 * WIDTH) for _ in range(LAYERS))
        self.enc_norm, self.dec_norm = nn.RMSNorm(WIDTH, 1e-6), nn.RMSNorm(WIDTH, 1e-6)
        if bug == "centred_norm":
            self.enc_norm = nn.LayerNorm(WIDTH, 1e-6, bias=False)
        self.bug = bug

    def encode(self, ids: Tensor, mask: Tensor) -> list[Tensor]:
        x = self.embed(ids)
        bias = self.enc_bias(torch.arange(ids.shape[1]), ids.shape[1]).masked_fill(~mask, -math.inf)
        for layer in self.enc:
            x = layer(x, bias)
        x = self.enc_norm(x)
        return [project(x) for project in self.cross_kv]

    def forward(self, token: Tensor, caches: list[Cache], memories: list[Tensor], mask: Tensor) -> Tensor:
        past = len(caches[0])
        x = self.embed(token)
        bias = self.dec_bias(torch.tensor([0 if self.bug == "stuck_position" else past]), past + 1)
        for index, layer in enumerate(self.dec):
            slot = 1 if (self.bug, index) == ("wrong_cache_slot", 2) else index
            x = layer(x, bias, caches[index], memories[slot], mask)
        x = self.dec_norm(x)[:, -1]
        return self.head(x if self.bug == "no_head_scale" else x * WIDTH**-0.5)


def convert(source: dict[str, Tensor]) -> dict[str, Tensor]:
    parts = {"embed": ["shared"], "head": ["shared"]}
    tables = {}
    for new, old in (("enc", "encoder"), ("dec", "decoder")):
        table = source[f"{old}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"]
        tables[f"{new}_bias.table"] = table.T
        parts[f"{new}_norm"] = [f"{old}.final_layer_norm"]
        for index in range(LAYERS):
            here, there = f"{new}.{index}", f"{old}.block.{index}.layer"
            ffn = f"{there}.{1 if new == 'enc' else 2}"
            parts[f"{here}.attn_norm"] = [f"{there}.0.layer_norm"]
            parts[f"{here}.attn.qkv"] = [f"{there}.0.SelfAttention.{name}" for name in "qkv"]
            parts[f"{here}.attn.out"] = [f"{there}.0.SelfAttention.o"]
            parts[f"{here}.ffn_norm"] = [f"{ffn}.layer_norm"]
            parts[f"{here}.ffn.0"] = [f"{ffn}.DenseReluDense.wi"]
            parts[f"{here}.ffn.2"] = [f"{ffn}.DenseReluDense.wo"]
            if new == "dec":
                parts[f"{here}.cross_norm"] = [f"{there}.1.layer_norm"]
                parts[f"{here}.cross.q"] = [f"{there}.1.EncDecAttention.q"]
                parts[f"{here}.cross.out"] = [f"{there}.1.EncDecAttention.o"]
                parts[f"cross_kv.{index}"] = [f"{there}.1.EncDecAttention.{name}" for name in "kv"]
    fused = {f"{new}.weight": torch.cat([source[f"{o}.weight"] for o in olds]) for new, olds in parts.items()}
    return tables | fused


def inside(attention: str, *more: str) -> str:
    """A bug between an attention's projections first shows in what the last of them is given."""
    parts = [f"{attention}.{name}" for name in more]
    return recorded(attention, *parts, inputs=(f"{attention}.o", *parts))


class T5:
    suffix = ""
    bugs = (
        Bug("default_scale", inside("encoder.block.0.layer.0.SelfAttention"), bf16=True),
        Bug("centred_norm", recorded("encoder.final_layer_norm")),
        Bug("stuck_position", inside("decoder.block.0.layer.0.SelfAttention", "relative_attention_bias")),
        Bug("no_cross_mask", inside("decoder.block.0.layer.1.EncDecAttention")),
        Bug("wrong_cache_slot", inside("decoder.block.2.layer.1.EncDecAttention", "k", "v")),
        Bug("no_head_scale", recorded(inputs=("lm_head",)) + r"|output\.0\.logits$", bf16=True),
    )

    def __init__(self) -> None:
        self.reference = T5ForConditionalGeneration.from_pretrained(
            MODEL, num_layers=LAYERS, num_decoder_layers=LAYERS, attn_implementation="eager"
        )
        tokenizer = AutoTokenizer.from_pretrained(MODEL)
        self.batch = tokenizer(SOURCES, padding=True, return_tensors="pt")
        self.forced = torch.tensor([[0, *ids[: STEPS - 1]] for ids in tokenizer(TARGETS)["input_ids"]])

    def golden(self, path: Path) -> Tensor:
        with probe_tui.record(self.reference, path):
            return self.reference(**self.batch, decoder_input_ids=self.forced, use_cache=False).logits

    def test(self, path: Path, bug: str, dtype: torch.dtype) -> Tensor:
        model = Engine(bug).to(dtype).eval()
        model.load_state_dict(convert(self.reference.state_dict()))
        mask = self.batch["attention_mask"].bool()[:, None, None]
        caches: list[Cache] = [[] for _ in range(LAYERS)]
        with probe_tui.record(model, path):
            memories = model.encode(self.batch["input_ids"], mask)
            logits = [model(token, caches, memories, mask) for token in self.forced.split(1, 1)]
        return torch.stack(logits, 1)
