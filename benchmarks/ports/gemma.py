"""A small Gemma 2 with random weights, against a rewrite in plain functions. Both call probe_tui.dump.

The port packs a batch into one axis of tokens, fuses projections, and adds the residual inside the next norm.
Each side dumps a few tensors of every layer, as one would print them.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
from study import Bug, keyed
from torch import Tensor, nn
from torch.nn import functional
from transformers import Gemma2Config, Gemma2ForCausalLM

import probe_tui

LAYERS, WIDTH, INNER, VOCABULARY = 6, 192, 512, 1200
HEADS, GROUPS, HEAD, WINDOW, QUERY_SCALAR = 4, 2, 64, 8, 48
SCORE_CAP, LOGIT_CAP = 50.0, 30.0
NORMS = ("input", "post_attention", "pre_feedforward", "post_feedforward")

Weights = dict[str, Tensor]


def norm(x: Tensor, gain: Tensor) -> Tensor:
    return functional.rms_norm(x.float(), (WIDTH,), 1 + gain.float(), 1e-6).to(x.dtype)


def add_norm(x: Tensor, residual: Tensor, gain: Tensor) -> tuple[Tensor, Tensor]:
    residual = residual + x
    return norm(residual, gain), residual


def rope(x: Tensor, positions: Tensor) -> Tensor:
    angles = positions[:, None, None] * 1e4 ** (-torch.arange(0, HEAD, 2) / HEAD)
    cos, sin = angles.cos(), angles.sin()
    low, high = x.float().chunk(2, -1)
    return torch.cat([low * cos - high * sin, high * cos + low * sin], -1).to(x.dtype)


def attention(x: Tensor, weights: Weights, positions: Tensor, visible: Tensor, bug: str) -> Tensor:
    q, k, v = functional.linear(x, weights["wqkv"]).unflatten(1, (-1, HEAD)).split([HEADS, GROUPS, GROUPS], 1)
    q, k = rope(q, positions).unflatten(1, (GROUPS, -1)), rope(k, positions)
    # SDPA cannot cap the scores.
    scores = (
        torch.einsum("tgrd,sgd->grts", q, k).float() * (HEAD if bug == "head_scale" else QUERY_SCALAR) ** -0.5
    )
    shares = (SCORE_CAP * torch.tanh(scores / SCORE_CAP)).masked_fill(~visible, -torch.inf).softmax(-1)
    return functional.linear(torch.einsum("grts,sgd->tgrd", shares.to(x.dtype), v).flatten(1), weights["wo"])


def feed_forward(x: Tensor, weights: Weights, bug: str) -> Tensor:
    gate, up = functional.linear(x, weights["w13"]).chunk(2, -1)
    gate = functional.silu(gate) if bug == "silu_gate" else functional.gelu(gate, approximate="tanh")
    return functional.linear(gate * up, weights["w2"])


def prefill(
    prompts: list[Tensor], top: Weights, layers: list[Weights], bug: str, show: Callable[[str, Any], Any]
) -> Tensor:
    positions = torch.cat([torch.arange(len(prompt)) for prompt in prompts])
    sequence = (positions == 0).cumsum(0)
    back = positions[:, None] - positions
    causal = (sequence[:, None] == sequence) & (back >= 0)
    x = show("tok_emb", top["table"][torch.cat(prompts)] * (1 if bug == "no_embed_scale" else WIDTH**0.5))
    residual = torch.zeros_like(x)
    for index, weights in enumerate(layers):
        local = index % 2 == 0 or bug == "window_everywhere"
        visible = causal & (back < WINDOW) if local else causal
        x, residual = add_norm(x, residual, weights["norm0"])
        x = show("attn_out", attention(show("attn_in", x), weights, positions, visible, bug))
        x, residual = add_norm(norm(x, weights["norm1"]), residual, weights["norm2"])
        x = show("ffn_out", feed_forward(show("ffn_in", x), weights, bug))
        x = norm(x, weights["norm3"])
        show("block_out", {"hidden": x, "residual": residual})
    x, _ = add_norm(x, residual, top["norm"])
    logits = functional.linear(show("final", x), top["table"]).float()
    return show("scores", logits if bug == "no_logit_cap" else LOGIT_CAP * torch.tanh(logits / LOGIT_CAP))


def convert(state: Weights, bug: str, dtype: torch.dtype) -> tuple[Weights, list[Weights]]:
    def fused(*names: str) -> Tensor:
        return torch.cat([state[f"model.{name}.weight"] for name in names]).to(dtype)

    layers = []
    for index in range(LAYERS):
        old = f"layers.{index}"
        order = (0, 2, 1, 3) if (bug, index) == ("swapped_norms", 3) else range(4)
        layer = {f"norm{slot}": fused(f"{old}.{NORMS[n]}_layernorm") for slot, n in enumerate(order)}
        layer["wqkv"] = fused(*(f"{old}.self_attn.{name}_proj" for name in "qkv"))
        layer["wo"] = fused(f"{old}.self_attn.o_proj")
        layer["w13"] = fused(f"{old}.mlp.gate_proj", f"{old}.mlp.up_proj")
        layer["w2"] = fused(f"{old}.mlp.down_proj")
        layers.append(layer)
    return {"table": fused("embed_tokens"), "norm": fused("norm")}, layers


class Gemma:
    suffix = ""
    bugs = (
        Bug("no_embed_scale", keyed("embed_tokens")),
        Bug("head_scale", keyed("layers.0.self_attn")),
        Bug("silu_gate", keyed("layers.0.mlp")),
        Bug("window_everywhere", keyed("layers.1.self_attn"), bf16=True),
        Bug("swapped_norms", keyed("layers.3", "layers.3.pre_feedforward_layernorm")),
        Bug("no_logit_cap", keyed("logits")),
    )

    def __init__(self) -> None:
        torch.manual_seed(0)
        config = Gemma2Config(
            vocab_size=VOCABULARY,
            hidden_size=WIDTH,
            intermediate_size=INNER,
            num_hidden_layers=LAYERS,
            num_attention_heads=HEADS,
            num_key_value_heads=GROUPS,
            head_dim=HEAD,
            sliding_window=WINDOW,
            query_pre_attn_scalar=QUERY_SCALAR,
            attn_logit_softcapping=SCORE_CAP,
            final_logit_softcapping=LOGIT_CAP,
            initializer_range=0.06,
            attn_implementation="eager",
        )
        self.reference = Gemma2ForCausalLM(config).eval()
        for name, weight in self.reference.named_parameters():
            if "norm" in name:
                # Trained norms differ from each other; fresh ones are all zeros.
                nn.init.normal_(weight, 0.0, 0.2)
        self.ids = torch.randint(1, VOCABULARY, (2, 23))

    def golden(self, path: Path) -> Tensor:
        def show(name: str, module: nn.Module, arguments: Any, output: Any) -> None:
            probe_tui.dump(name, output[0] if isinstance(output, tuple) else output, path)

        parts = (".input_layernorm", ".self_attn", ".pre_feedforward_layernorm", ".mlp", "")
        names = ["embed_tokens", "norm", *(f"layers.{i}{part}" for i in range(LAYERS) for part in parts)]
        with ExitStack() as hooks:
            for name in names:
                module = self.reference.model.get_submodule(name)
                hooks.enter_context(module.register_forward_hook(partial(show, name)))
            return probe_tui.dump("logits", self.reference(self.ids, use_cache=False).logits, path)

    def test(self, path: Path, bug: str, dtype: torch.dtype) -> Tensor:
        top, layers = convert(self.reference.state_dict(), bug, dtype)
        logits = prefill(list(self.ids), top, layers, bug, partial(probe_tui.dump, folder=path))
        return logits.unflatten(0, self.ids.shape)
