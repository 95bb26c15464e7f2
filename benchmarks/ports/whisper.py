"""Whisper in one teacher-forced pass, against an engine with a prefill and decode calls. Both are recorded.

The port has a preallocated KV cache, fuses projections, uses SDPA, and makes logits for the last token only.
"""

from pathlib import Path

import torch
from study import Bug, recorded
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoProcessor, WhisperForConditionalGeneration

import probe_tui

MODEL = "openai/whisper-tiny"
LAYERS, WIDTH, HEADS, MELS, VOCABULARY = 3, 384, 6, 80, 51865
# Two seconds of audio in the place of thirty keep the dumps small.
RATE, FRAMES = 16000, 100
PROMPT, STEPS, SLOTS = 4, 4, 16
TEXTS = [" The train leaves at nine tonight.", " Please close the kitchen window."]


def heads(x: Tensor) -> Tensor:
    return x.unflatten(2, (-1, WIDTH // HEADS)).transpose(1, 2)


class SelfAttention(nn.Module):
    def __init__(self, bug: str) -> None:
        super().__init__()
        self.in_proj, self.out, self.bug = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH), bug

    def forward(self, x: Tensor, cache: Tensor | None = None, start: int = 0) -> Tensor:
        q, k, v = heads(self.in_proj(x)).chunk(3, 1)
        if self.bug == "scaled_twice":
            q = q * q.shape[-1] ** -0.5
        if cache is not None:
            end = start + x.shape[1]
            cache[:, :, :, start:end] = torch.stack([k, v])
            k, v = cache[:, :, :, :end]
        # SDPA aligns its causal mask to the first key, which is right for the prefill only.
        causal = cache is not None and (start == 0 or self.bug == "causal_decode")
        context = functional.scaled_dot_product_attention(q, k, v, is_causal=causal)
        return self.out(context.transpose(1, 2).flatten(2))


class CrossAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key_value = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 2 * WIDTH)
        self.out = nn.Linear(WIDTH, WIDTH)

    def prepare(self, audio: Tensor) -> None:
        self.k, self.v = heads(self.key_value(audio)).chunk(2, 1)

    def forward(self, x: Tensor) -> Tensor:
        context = functional.scaled_dot_product_attention(heads(self.query(x)), self.k, self.v)
        return self.out(context.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, bug: str, cross: bool) -> None:
        super().__init__()
        self.ln_attn, self.attn = nn.LayerNorm(WIDTH), SelfAttention(bug)
        if cross:
            self.ln_cross, self.cross = nn.LayerNorm(WIDTH), CrossAttention()
        self.ln_mlp = nn.LayerNorm(WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: Tensor, cache: Tensor | None = None, start: int = 0) -> Tensor:
        x = x + self.attn(self.ln_attn(x), cache, start)
        if cache is not None:
            x = x + self.cross(self.ln_cross(x))
        return x + self.down(functional.gelu(self.up(self.ln_mlp(x))))


class AudioTower(nn.Module):
    def __init__(self, bug: str) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv1d(MELS, WIDTH, 3, 1, 1), nn.GELU(), nn.Conv1d(WIDTH, WIDTH, 3, 2, 1)
        )
        if bug != "no_stem_gelu":
            self.stem.append(nn.GELU())
        self.register_buffer("positions", torch.empty(FRAMES, WIDTH))
        self.blocks = nn.ModuleList(Block(bug, cross=False) for _ in range(LAYERS))
        self.ln_out, self.bug = nn.LayerNorm(WIDTH), bug

    def forward(self, mel: Tensor) -> Tensor:
        x = self.stem(mel).mT + self.positions
        for block in self.blocks:
            x = block(x)
        return x if self.bug == "no_encoder_norm" else self.ln_out(x)


class TextTower(nn.Module):
    def __init__(self, bug: str) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Parameter(torch.empty(448, WIDTH))
        self.blocks = nn.ModuleList(Block(bug, cross=True) for _ in range(LAYERS))
        self.ln_out, self.bug = nn.LayerNorm(WIDTH), bug

    def forward(self, ids: Tensor, caches: Tensor, start: int) -> Tensor:
        first = start + 1 if start and self.bug == "late_position" else start
        x = self.tokens(ids) + self.positions[first : first + ids.shape[1]]
        for block, cache in zip(self.blocks, caches, strict=True):
            x = block(x, cache, start)
        return self.ln_out(x[:, -1]) @ self.tokens.weight.T


class Transcriber(nn.Module):
    def __init__(self, bug: str) -> None:
        super().__init__()
        self.audio, self.text = AudioTower(bug), TextTower(bug)

    def forward(self, mel: Tensor, forced: Tensor) -> Tensor:
        audio = self.audio(mel)
        for block in self.text.blocks:
            block.cross.prepare(audio)
        caches = mel.new_zeros(LAYERS, 2, len(mel), HEADS, SLOTS, WIDTH // HEADS)
        logits = [self.text(forced[:, :PROMPT], caches, 0)]
        logits += [self.text(forced[:, at, None], caches, at) for at in range(PROMPT, forced.shape[1])]
        return torch.stack(logits, 1)


def convert(source: dict[str, Tensor], bug: str) -> dict[str, Tensor]:
    parts = {"audio.stem.0": ["encoder.conv1"], "audio.stem.2": ["encoder.conv2"]}
    for new, old in (("audio", "encoder"), ("text", "decoder")):
        parts[f"{new}.ln_out"] = [f"{old}.layer_norm"]
        for index in range(LAYERS):
            block = {
                "ln_attn": ["self_attn_layer_norm"],
                "attn.in_proj": [f"self_attn.{name}_proj" for name in "qkv"],
                "attn.out": ["self_attn.out_proj"],
                "ln_mlp": ["final_layer_norm"],
                "up": ["fc1"],
                "down": ["fc2"],
            }
            if new == "text":
                block["ln_cross"] = ["encoder_attn_layer_norm"]
                block["cross.query"] = ["encoder_attn.q_proj"]
                block["cross.key_value"] = ["encoder_attn.k_proj", "encoder_attn.v_proj"]
                block["cross.out"] = ["encoder_attn.out_proj"]
            for name, olds in block.items():
                parts[f"{new}.blocks.{index}.{name}"] = [f"{old}.layers.{index}.{o}" for o in olds]
    weights = {
        "audio.positions": source["encoder.embed_positions.weight"],
        "text.positions": source["decoder.embed_positions.weight"],
        "text.tokens.weight": source["decoder.embed_tokens.weight"],
    }
    for new, olds in parts.items():
        weights[f"{new}.weight"] = torch.cat([source[f"{old}.weight"] for old in olds])
        # Whisper's keys have no bias.
        biases = [source.get(f"{old}.bias", torch.zeros(WIDTH)) for old in olds]
        if (bug, new) == ("bias_order", "text.blocks.1.cross.key_value"):
            biases.reverse()
        weights[f"{new}.bias"] = torch.cat(biases)
    return weights


def voices() -> Tensor:
    """Two gliding tones with overtones, syllables and noise, so that every mel band holds something."""
    time = torch.arange(2 * RATE) / RATE
    phase = 2 * torch.pi * torch.tensor([[120.0], [190.0]]) * (time + 0.03 * torch.sin(5 * time))
    tone = sum(torch.sin(n * phase) / n for n in range(1, 20))
    noise = torch.randn(phase.shape, generator=torch.Generator().manual_seed(0))
    return 0.1 * tone * torch.sin(9 * time) ** 2 + 0.005 * noise


def inside(attention: str) -> str:
    """A bug between an attention's projections first shows in what the last of them is given."""
    return recorded(attention, inputs=(f"{attention}.out_proj",))


def entering(tower: str, *modules: str) -> str:
    """A bug before a tower's layers first shows in what the first of them is given."""
    first = f"{tower}.layers.0"
    return recorded(tower, *modules, inputs=(first, f"{first}.self_attn_layer_norm"))


class Whisper:
    suffix = ""
    bugs = (
        Bug("no_stem_gelu", entering("model.encoder")),
        Bug("scaled_twice", inside("model.encoder.layers.0.self_attn"), bf16=True),
        Bug(
            "no_encoder_norm",
            recorded(
                "model.encoder",
                "model.encoder.layer_norm",
                inputs=tuple(f"model.decoder.layers.0.encoder_attn.{name}_proj" for name in "kv"),
            )
            # The encoder's output, under the names by which the decoder is given it.
            + r"|^Module\.model\.decoder\.(layers\.0\.(encoder_attn\.)?)?\w+\.forward\.0\."
            + r"(input\.2|kwargs\.(encoder_hidden_states|key_value_states))$",
        ),
        Bug("late_position", entering("model.decoder", "model.decoder.embed_positions")),
        Bug("causal_decode", inside("model.decoder.layers.0.self_attn")),
        Bug(
            "bias_order",
            recorded(*(f"model.decoder.layers.1.encoder_attn{part}" for part in ("", ".k_proj", ".v_proj"))),
        ),
    )

    def __init__(self) -> None:
        self.reference = WhisperForConditionalGeneration.from_pretrained(
            MODEL, encoder_layers=LAYERS, decoder_layers=LAYERS
        )
        encoder = self.reference.model.encoder
        encoder.embed_positions = nn.Embedding.from_pretrained(
            encoder.embed_positions.weight[:FRAMES].clone()
        )
        encoder.config.max_source_positions = FRAMES
        processor = AutoProcessor.from_pretrained(MODEL)
        features = processor.feature_extractor(
            list(voices().numpy()), sampling_rate=RATE, return_tensors="pt"
        )
        self.mel = features["input_features"][..., : 2 * FRAMES].contiguous()
        processor.tokenizer.set_prefix_tokens(language="english", task="transcribe")
        self.forced = torch.tensor([ids[: PROMPT + STEPS] for ids in processor.tokenizer(TEXTS)["input_ids"]])

    def golden(self, path: Path) -> Tensor:
        with probe_tui.record(self.reference, path):
            logits = self.reference(self.mel, decoder_input_ids=self.forced, use_cache=False).logits
        return logits[:, PROMPT - 1 :]

    def test(self, path: Path, bug: str, dtype: torch.dtype) -> Tensor:
        model = Transcriber(bug).to(dtype).eval()
        model.load_state_dict(convert(self.reference.model.state_dict(), bug))
        with probe_tui.record(model, path):
            return model(self.mel.to(dtype), self.forced)
