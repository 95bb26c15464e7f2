"""A small Mixtral with random weights, against a rewrite for tensor parallelism. Hooks and torch.save.

The port is time-major, packs q, k and v by key-value group, and runs each expert as a module of its own.
In bf16 a few tokens choose another expert. That is healthy: the reference's own bf16 run is as far off.
"""

from pathlib import Path

import torch
from safetensors.torch import save_file
from study import Bug, hooked, keyed
from torch import Tensor, nn
from torch.nn import functional
from transformers import MixtralConfig, MixtralForCausalLM

LAYERS, WIDTH, INNER, VOCABULARY = 4, 192, 320, 1000
HEADS, GROUPS, HEAD, EXPERTS, CHOSEN = 6, 2, 32, 8, 2


def linear(inputs: int, outputs: int) -> nn.Linear:
    return nn.Linear(inputs, outputs, bias=False)


def rotate(x: Tensor, angles: Tensor) -> Tensor:
    turned = torch.complex(*x.float().chunk(2, -1)) * torch.polar(torch.ones(()), angles)[:, None, None]
    return torch.cat([turned.real, turned.imag], -1).to(x.dtype)


class CoreAttention(nn.Module):
    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        q, k, v = (x.movedim(0, 2) for x in (q, k, v))
        context = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return context.movedim(2, 0).flatten(2)


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = linear(WIDTH, (HEADS + 2 * GROUPS) * HEAD)
        self.core = CoreAttention()
        self.dense = linear(WIDTH, WIDTH)

    def forward(self, x: Tensor, angles: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(2, (GROUPS, -1, HEAD)).split([HEADS // GROUPS, 1, 1], 3)
        q, k, v = (part.flatten(2, 3) for part in (q, k, v))
        return self.dense(self.core(rotate(q, angles), rotate(k, angles), v))


class Router(nn.Linear):
    def __init__(self, bug: str) -> None:
        super().__init__(WIDTH, EXPERTS, bias=False)
        self.bug = bug

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        logits = functional.linear(x.float(), self.weight.float())
        if self.bug == "not_renormalised":
            return tuple(logits.softmax(-1).topk(CHOSEN))
        best, experts = logits.topk(CHOSEN)
        return best.softmax(-1), experts


class Expert(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fc1, self.fc2 = linear(WIDTH, 2 * INNER), linear(INNER, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.fc1(x).chunk(2, -1)
        return self.fc2(functional.silu(gate) * up)


class Moe(nn.Module):
    def __init__(self, bug: str) -> None:
        super().__init__()
        self.router = Router(bug)
        self.local_experts = nn.ModuleList(Expert() for _ in range(EXPERTS))

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.flatten(0, 1)
        shares, experts = self.router(tokens)
        order = experts.flatten().argsort(stable=True)
        batches = tokens[order // CHOSEN].split(experts.flatten().bincount(minlength=EXPERTS).tolist())
        results = torch.cat([run(batch) for run, batch in zip(self.local_experts, batches, strict=True)])
        results = results[order.argsort()].unflatten(0, (-1, CHOSEN))
        return (results * shares[..., None]).sum(1).to(x.dtype).view_as(x)


class Layer(nn.Module):
    def __init__(self, bug: str) -> None:
        super().__init__()
        self.pre_attn_norm, self.attention = nn.RMSNorm(WIDTH, 1e-5), Attention()
        self.pre_moe_norm, self.moe = nn.RMSNorm(WIDTH, 1e-5), Moe(bug)
        self.bug = bug

    def forward(self, x: Tensor, angles: Tensor) -> Tensor:
        normed = self.pre_attn_norm(x)
        x = (normed if self.bug == "normed_residual" else x) + self.attention(normed, angles)
        return x + self.moe(self.pre_moe_norm(x))


class Decoder(nn.Module):
    def __init__(self, bug: str) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.stack = nn.ModuleList(Layer(bug) for _ in range(LAYERS))
        self.final_norm, self.output_layer = nn.RMSNorm(WIDTH, 1e-5), linear(WIDTH, VOCABULARY)
        self.base = 1e4 if bug == "rope_base" else 1e6

    def forward(self, ids: Tensor) -> Tensor:
        x = self.embedding(ids).transpose(0, 1).contiguous()
        angles = torch.arange(len(x))[:, None] * self.base ** (-torch.arange(0, HEAD, 2) / HEAD)
        for layer in self.stack:
            x = layer(x, angles)
        return self.output_layer(self.final_norm(x)).transpose(0, 1)


def convert(source: dict[str, Tensor], bug: str, dtype: torch.dtype) -> dict[str, Tensor]:
    weights = {
        "embedding": source["model.embed_tokens.weight"],
        "final_norm": source["model.norm.weight"],
        "output_layer": source["lm_head.weight"],
    }
    for index in range(LAYERS):
        new, old = f"stack.{index}", f"model.layers.{index}"
        norm = "input" if (bug, index) == ("repeated_norm", 3) else "post_attention"
        weights[f"{new}.pre_attn_norm"] = source[f"{old}.input_layernorm.weight"]
        weights[f"{new}.pre_moe_norm"] = source[f"{old}.{norm}_layernorm.weight"]
        groups = 1 if (bug, index) == ("ungrouped_qkv", 2) else GROUPS
        qkv = [source[f"{old}.self_attn.{name}_proj.weight"].view(groups, -1, WIDTH) for name in "qkv"]
        weights[f"{new}.attention.qkv"] = torch.cat(qkv, 1).flatten(0, 1)
        weights[f"{new}.attention.dense"] = source[f"{old}.self_attn.o_proj.weight"]
        weights[f"{new}.moe.router"] = source[f"{old}.mlp.gate.weight"]
        for expert in range(EXPERTS):
            fc1 = source[f"{old}.mlp.experts.gate_up_proj"][expert]
            fc1 = fc1.roll(INNER, 0) if (bug, index) == ("up_before_gate", 1) else fc1
            weights[f"{new}.moe.local_experts.{expert}.fc1"] = fc1
            weights[f"{new}.moe.local_experts.{expert}.fc2"] = source[f"{old}.mlp.experts.down_proj"][expert]
    return {f"{name}.weight": value.to(dtype, copy=True) for name, value in weights.items()}


class Mixtral:
    suffix = ".pt"
    bugs = (
        Bug(
            "rope_base",
            keyed("model.rotary_emb", "model.layers.0.self_attn", "model.layers.0.self_attn.o_proj"),
        ),
        Bug("not_renormalised", keyed("model.layers.0.mlp.gate")),
        Bug("normed_residual", keyed("model.layers.0", "model.layers.0.post_attention_layernorm"), bf16=True),
        Bug(
            "up_before_gate",
            keyed(*(f"model.layers.1.mlp{part}" for part in ("", ".experts", ".experts.act_fn"))),
            weight=r"layers\.1\.\w+\.experts\.(\d+\.w[13]\.weight|gate_up_proj)$",
        ),
        Bug(
            "ungrouped_qkv",
            keyed("model.layers.2.self_attn", *(f"model.layers.2.self_attn.{name}_proj" for name in "qkvo")),
            bf16=True,
            weight=r"layers\.2\.self_attn\.[qkv]_proj\.weight$",
        ),
        Bug(
            "repeated_norm",
            keyed("model.layers.3.post_attention_layernorm"),
            weight=keyed("model.layers.3.post_attention_layernorm.weight"),
        ),
    )

    def __init__(self) -> None:
        torch.manual_seed(0)
        config = MixtralConfig(
            vocab_size=VOCABULARY,
            hidden_size=WIDTH,
            intermediate_size=INNER,
            num_hidden_layers=LAYERS,
            num_attention_heads=HEADS,
            num_key_value_heads=GROUPS,
            num_local_experts=EXPERTS,
            num_experts_per_tok=CHOSEN,
            initializer_range=0.04,
        )
        self.reference = MixtralForCausalLM(config).eval()
        for name, weight in self.reference.named_parameters():
            if "norm" in name:
                # Trained norms differ from each other; fresh ones are all ones.
                nn.init.normal_(weight, 1.0, 0.2)
        self.ids = torch.randint(VOCABULARY, (2, 21))

    def golden(self, path: Path) -> Tensor:
        with hooked(self.reference) as outputs:
            logits = self.reference(self.ids, use_cache=False).logits
        torch.save(outputs, path)
        return logits

    def test(self, path: Path, bug: str, dtype: torch.dtype) -> Tensor:
        model = Decoder(bug).to(dtype).eval()
        model.load_state_dict(convert(self.reference.state_dict(), bug, dtype))
        with hooked(model) as outputs:
            logits = model(self.ids)
        torch.save(outputs, path)
        return logits

    def save_converted(self, file: Path, bug: str, dtype: torch.dtype) -> None:
        save_file(convert(self.reference.state_dict(), bug, dtype), file)
