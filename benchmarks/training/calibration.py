"""The architectures on which the rules may be developed."""

from typing import Any

import torch
import transformers
from plan import Architecture
from tasks import CLASSES, VOCABULARY, cross_entropy, images, tokens
from torch import Generator, Tensor, nn
from torch.nn import functional

DECODER: dict[str, Any] = {
    "vocab_size": VOCABULARY,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "use_cache": False,
    "attn_implementation": "eager",
}


def llama() -> nn.Module:
    config = transformers.LlamaConfig(hidden_size=128, intermediate_size=128, **DECODER)
    return transformers.LlamaForCausalLM(config)


def mixtral() -> nn.Module:
    """It is trained without the auxiliary loss, so a split batch is equivalent."""
    config = transformers.MixtralConfig(
        hidden_size=32, intermediate_size=48, num_local_experts=4, experts_implementation="eager", **DECODER
    )
    return transformers.MixtralForCausalLM(config)


class ConvNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = self.unit(3, 16, 1)
        self.down = self.unit(16, 24, 2)
        self.residual = self.unit(24, 24, 1)
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.head = nn.Linear(24, CLASSES)

    @staticmethod
    def unit(inputs: int, outputs: int, stride: int) -> nn.Module:
        # BatchNorm cancels the convolution's bias, whose gradient is therefore rounding noise.
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU())

    def forward(self, x: Tensor) -> Tensor:
        x = self.down(self.stem(x))
        return self.head(self.pool(x + self.residual(x)).flatten(1))


class Dlrm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bottom = nn.Sequential(nn.Linear(13, 32), nn.ReLU(), nn.Linear(32, 16), nn.ReLU())
        self.tables = nn.ModuleList(nn.EmbeddingBag(100, 16) for _ in range(4))
        self.top = nn.Sequential(nn.Linear(26, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, dense: Tensor, sparse: Tensor) -> Tensor:
        x = self.bottom(dense)
        features = torch.stack([x, *(table(sparse[:, i]) for i, table in enumerate(self.tables))], 1)
        first, second = torch.triu_indices(5, 5, 1)
        return self.top(torch.cat([x, (features @ features.mT)[:, first, second]], 1))


def clicks(generator: Generator) -> tuple[Tensor, ...]:
    dense = torch.randn(32, 13, generator=generator)
    return dense, torch.randint(100, (32, 4, 3), generator=generator), (dense[:, 0] > 0.5).long()


def click_loss(model: nn.Module, dense: Tensor, sparse: Tensor, clicked: Tensor) -> Tensor:
    logits = model(dense, sparse).float().squeeze(1)
    return functional.binary_cross_entropy_with_logits(logits, clicked.float())


ARCHITECTURES = {
    "llama": Architecture(
        llama,
        tokens,
        cross_entropy,
        site="model.layers.1.mlp.up_proj",
        kernel=lambda model: model.set_attn_implementation("sdpa"),
        block="LlamaDecoderLayer",
        columns=["*.[qkv]_proj", "*.gate_proj", "*.up_proj"],
        rows=["*.o_proj", "*.down_proj"],
        pairs={
            ": split": "decay_on_norms forward@7 backward@6",
            ": kernel": "beta2",
            ": bf16": "eps no_decay forward@6",
            ": fp16": "clipped_before_unscaling",
            "bf16weights: bf16weights split": "learning_rate@1",
            ": ddp": "not_reduced",
            ": fsdp": "not_clipped",
            ": tp": "schedule_ahead",
            ": accumulate resume": "state_lost@5",
        },
    ),
    "convnet": Architecture(
        ConvNet,
        images,
        cross_entropy,
        site="residual.1",
        kernel=lambda model: model.to(memory_format=torch.channels_last),
        pairs={
            ": split": "adam_for_adamw not_zeroed@1 forward@8",
            ": kernel": "left_out",
            ": bf16": "decay_on_norms backward@5",
            ": fp16": "learning_rate@4",
            ": fused": "eps",
            "bf16weights: bf16weights split": "not_clipped",
            "ddp: ddp split": "not_reduced@3",
        },
    ),
    "dlrm": Architecture(
        Dlrm,
        clicks,
        click_loss,
        site="top.2",
        optimizer="SGD",
        learning_rate=0.2,
        max_norm=0.1,
        columns=["top.0"],
        rows=["top.2"],
        pairs={
            ": split foreach": "no_decay skipped@4",
            ": bf16": "clip_norm not_zeroed@3 state_lost@5",
            "fp16: fp16 rescaled split": "forward@6",
            "unclipped: unclipped accumulate": "undivided",
            "unclipped: unclipped ddp": "summed",
            "unclipped: unclipped fsdp": "summed",
            ": ddp accumulate": "learning_rate",
            ": tp": "backward@7",
        },
    ),
    "mixtral": Architecture(
        mixtral,
        tokens,
        cross_entropy,
        site="model.layers.1.self_attn.o_proj",
        block="MixtralDecoderLayer",
        pairs={
            ": split": "clip_norm@2",
            ": bf16": "schedule_ahead left_out backward@7",
            ": fp16": "skipped@6",
            "bf16: bf16 fused resume": "state_lost@5 adam_for_adamw",
            "unclipped bf16: unclipped bf16 accumulate": "undivided",
            "bf16: bf16 ddp": "not_reduced@4",
            "bf16: bf16 fsdp": "beta2",
        },
    ),
}
