"""A Llama as a serving engine has it: flat tokens, packed projections, and a residual that the norms add."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def packed(*layers: nn.Linear) -> nn.Linear:
    weight = torch.cat([layer.weight.detach() for layer in layers])
    linear = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    linear.weight = nn.Parameter(weight)
    return linear


class AddNorm(nn.Module):
    def __init__(self, norm: Any) -> None:
        super().__init__()
        self.weight, self.eps = nn.Parameter(norm.weight.detach().clone()), norm.variance_epsilon

    def forward(self, hidden: Tensor, residual: Tensor | None) -> tuple[Tensor, Tensor]:
        total = hidden if residual is None else hidden + residual
        normed = functional.rms_norm(total.float(), total.shape[-1:], eps=self.eps)
        return normed.to(total.dtype) * self.weight, total


class Rotary(nn.Module):
    def __init__(self, head: int, base: float) -> None:
        super().__init__()
        self.head, self.base = head, base

    def forward(self, positions: Tensor, x: Tensor) -> Tensor:
        angles = positions[:, None, None] * self.base ** (-torch.arange(0, self.head, 2) / self.head)
        first, second = x.unflatten(-1, (-1, self.head)).float().chunk(2, -1)
        turned = first * angles.cos() - second * angles.sin(), second * angles.cos() + first * angles.sin()
        return torch.cat(turned, -1).flatten(1).to(x.dtype)


class Mixer(nn.Module):
    def __init__(self, attention: Any, base: float) -> None:
        super().__init__()
        parts = attention.q_proj, attention.k_proj, attention.v_proj
        self.sizes, self.head = [part.out_features for part in parts], attention.head_dim
        self.qkv, self.out, self.rope = packed(*parts), packed(attention.o_proj), Rotary(self.head, base)
        self.scale = self.head**-0.5

    def forward(self, positions: Tensor, hidden: Tensor, lengths: list[int]) -> Tensor:
        q, k, v = self.qkv(hidden).split(self.sizes, -1)
        parts = self.rope(positions, q), self.rope(positions, k), v
        samples = zip(
            *(part.unflatten(-1, (-1, self.head)).transpose(0, 1).split(lengths, 1) for part in parts),
            strict=True,
        )
        mixed = [
            functional.scaled_dot_product_attention(
                *sample, is_causal=True, scale=self.scale, enable_gqa=True
            )
            for sample in samples
        ]
        return self.out(torch.cat(mixed, 1).transpose(0, 1).flatten(1))


class Glu(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        gate, up = x.chunk(2, -1)
        return functional.silu(gate) * up


class Block(nn.Module):
    def __init__(self, layer: Any, base: float) -> None:
        super().__init__()
        self.first_norm, self.mixer = AddNorm(layer.input_layernorm), Mixer(layer.self_attn, base)
        self.second_norm = AddNorm(layer.post_attention_layernorm)
        self.wide, self.glu = packed(layer.mlp.gate_proj, layer.mlp.up_proj), Glu()
        self.narrow = packed(layer.mlp.down_proj)

    def forward(
        self, positions: Tensor, hidden: Tensor, residual: Tensor | None, lengths: list[int]
    ) -> tuple[Tensor, Tensor]:
        hidden, residual = self.first_norm(hidden, residual)
        hidden, residual = self.second_norm(self.mixer(positions, hidden, lengths), residual)
        return self.narrow(self.glu(self.wide(hidden))), residual


class Engine(nn.Module):
    def __init__(self, reference: Any) -> None:
        super().__init__()
        trunk, base = reference.model, reference.config.rope_parameters["rope_theta"]
        self.table = nn.Embedding.from_pretrained(trunk.embed_tokens.weight.detach().clone())
        self.blocks = nn.ModuleList(Block(layer, base) for layer in trunk.layers)
        self.last_norm, self.unembed = AddNorm(trunk.norm), packed(reference.lm_head)

    def forward(self, tokens: Tensor, lengths: list[int]) -> Tensor:
        positions = torch.cat([torch.arange(length) for length in lengths])
        hidden, residual = self.table(tokens), None
        for block in self.blocks:
            hidden, residual = block(positions, hidden, residual, lengths)
        return self.unembed(self.last_norm(hidden, residual)[0])
