"""The architectures that test the rules. Do not look at their results while developing a rule."""

import torch
import transformers
from plan import Architecture
from tasks import CLASSES, VOCABULARY, cross_entropy, images, tokens
from torch import Generator, Tensor, nn
from torch.nn import functional


def gpt2() -> nn.Module:
    """The embedding and the head share their weight."""
    config = transformers.GPT2Config(
        vocab_size=VOCABULARY,
        n_positions=8,
        n_embd=48,
        n_layer=2,
        n_head=4,
        resid_pdrop=0.0,
        embd_pdrop=0.0,
        attn_pdrop=0.0,
        bos_token_id=0,
        eos_token_id=0,
        use_cache=False,
        attn_implementation="eager",
    )
    return transformers.GPT2LMHeadModel(config)


def vit() -> nn.Module:
    config = transformers.ViTConfig(
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        image_size=12,
        patch_size=6,
        num_labels=CLASSES,
        attn_implementation="eager",
    )
    return transformers.ViTForImageClassification(config)


def t5() -> nn.Module:
    config = transformers.T5Config(
        vocab_size=VOCABULARY, d_model=32, d_kv=8, d_ff=64, num_layers=1, num_heads=4, dropout_rate=0.0
    )
    return transformers.T5ForConditionalGeneration(config)


def reversal_loss(model: nn.Module, source: Tensor, shifted: Tensor) -> Tensor:
    logits = model(source, decoder_input_ids=shifted.flip(1), use_cache=False).logits
    return functional.cross_entropy(logits.float().flatten(0, 1), source.flip(1).flatten())


class LstmLanguageModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, 24)
        self.lstm = nn.LSTM(24, 40, num_layers=2, batch_first=True)
        self.projection = nn.Linear(40, 48)
        self.decoder = nn.Linear(48, VOCABULARY)

    def forward(self, text: Tensor) -> Tensor:
        states, _ = self.lstm(self.embedding(text))
        return self.decoder(self.projection(states).tanh())


class Stage(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, 3, padding=1)
        self.norm = nn.GroupNorm(4, outputs)
        self.activation = nn.SiLU()

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.norm(self.conv(x)))


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = Stage(3, 8)
        self.pool = nn.AvgPool2d(2)
        self.middle = Stage(8, 16)
        self.upsample = nn.ConvTranspose2d(16, 8, 2, 2)
        self.decoder = Stage(16, 8)
        self.out = nn.Conv2d(8, 3, 1)

    def forward(self, x: Tensor) -> Tensor:
        skip = self.encoder(x)
        return self.out(self.decoder(torch.cat([self.upsample(self.middle(self.pool(skip))), skip], 1)))


def noisy_images(generator: Generator) -> tuple[Tensor, ...]:
    clean = functional.interpolate(torch.randn(4, 3, 2, 2, generator=generator), size=8)
    noise = torch.randn(clean.shape, generator=generator)
    return clean + noise, noise


def noise_loss(model: nn.Module, noisy: Tensor, noise: Tensor) -> Tensor:
    return functional.mse_loss(model(noisy).float(), noise.float())


ARCHITECTURES = {
    "gpt2": Architecture(
        gpt2,
        tokens,
        cross_entropy,
        site="transformer.h.1.mlp.c_fc",
        max_norm=0.5,
        kernel=lambda model: model.set_attn_implementation("sdpa"),
        block="GPT2Block",
        pairs={
            ": kernel": "no_decay backward@8",
            ": bf16": "decay_on_norms not_zeroed@1",
            ": fp16": "clipped_before_unscaling",
            "bf16weights: bf16weights kernel": "state_lost@6",
            "unclipped: unclipped accumulate": "undivided",
            ": ddp": "not_reduced",
            "bf16: bf16 fsdp": "learning_rate@3",
            ": fused resume": "skipped@7",
        },
    ),
    "vit": Architecture(
        vit,
        images,
        cross_entropy,
        site="vit.layers.0.mlp.fc2",
        learning_rate=1e-3,
        max_norm=1.0,
        block="ViTLayer",
        columns=["*.[qkv]_proj", "*.fc1"],
        rows=["*.o_proj", "*.fc2"],
        pairs={
            ": split": "eps forward@6",
            ": bf16": "adam_for_adamw backward@6",
            ": fp16": "beta2",
            ": tp": "not_clipped@2",
            "bf16: bf16 tp": "schedule_ahead",
            "unclipped: unclipped fsdp": "summed",
            "ddp: ddp split": "left_out",
        },
    ),
    "t5": Architecture(
        t5,
        tokens,
        reversal_loss,
        site="decoder.block.0.layer.2.DenseReluDense.wi",
        max_norm=1.0,
        columns=["*.wi"],
        rows=["*.wo"],
        block="T5Block",
        pairs={
            ": split foreach": "decay_on_norms",
            ": bf16": "forward@7 clip_norm",
            "fp16: fp16 rescaled split": "learning_rate",
            ": tp": "forward@5",
            ": fsdp": "not_zeroed@4",
            "bf16: bf16 ddp accumulate": "not_reduced@2",
            ": accumulate resume": "state_lost@5",
        },
    ),
    "lstm": Architecture(
        LstmLanguageModel,
        tokens,
        cross_entropy,
        site="projection",
        optimizer="Adam",
        learning_rate=5e-3,
        max_norm=0.1,
        columns=["projection"],
        rows=["decoder"],
        pairs={
            ": split": "schedule_ahead backward@5",
            ": fused": "beta2",
            "bf16weights: bf16weights split": "not_clipped",
            ": accumulate": "skipped@3",
            "unclipped: unclipped ddp": "summed",
            ": tp": "eps",
        },
    ),
    "unet": Architecture(
        UNet,
        noisy_images,
        noise_loss,
        site="upsample",
        optimizer="SGD",
        learning_rate=0.1,
        max_norm=0.2,
        kernel=lambda model: model.to(memory_format=torch.channels_last),
        block="Stage",
        pairs={
            ": kernel": "clip_norm@4 forward@8",
            ": bf16": "no_decay left_out",
            ": fp16": "clipped_before_unscaling@5",
            "unclipped bf16: unclipped bf16 accumulate": "undivided@2",
            ": ddp": "learning_rate@6",
            ": fsdp": "decay_on_norms",
            "bf16: bf16 split resume": "state_lost@5",
        },
    ),
}
