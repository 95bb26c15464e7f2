"""More architectures that test the rules. Do not look at their results while developing a rule."""

import torch
import transformers
from plan import Architecture
from tasks import CLASSES, VOCABULARY, cross_entropy, images, tokens
from torch import Generator, Tensor, nn
from torch.nn import functional

# These come after the ordinary tokens.
PAD, MASK = VOCABULARY, VOCABULARY + 1
MEL_BINS = 10


def bert() -> nn.Module:
    """Softmax cancels the keys' bias, whose gradient is therefore rounding noise."""
    config = transformers.BertConfig(
        vocab_size=VOCABULARY + 2,
        pad_token_id=PAD,
        max_position_embeddings=8,
        hidden_size=48,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
        attn_implementation="eager",
    )
    return transformers.BertForMaskedLM(config)


def masked_tokens(generator: Generator) -> tuple[Tensor, ...]:
    """Every text has as many masks, so the mean over the masks is a mean over the samples."""
    text, _ = tokens(generator)
    padding = torch.arange(8) >= torch.randint(5, 9, (len(text), 1), generator=generator)
    places = torch.multinomial((~padding).float(), 3, generator=generator)
    labels = torch.full_like(text, -100).scatter(1, places, text.gather(1, places))
    return text.scatter(1, places, MASK).masked_fill(padding, PAD), (~padding).long(), labels


def masked_loss(model: nn.Module, text: Tensor, attended: Tensor, labels: Tensor) -> Tensor:
    logits = model(text, attention_mask=attended).logits
    return functional.cross_entropy(logits.float().flatten(0, 1), labels.flatten())


def qwen_moe() -> nn.Module:
    """A dense layer, then routed experts beside a shared one. No auxiliary loss couples the samples."""
    config = transformers.Qwen2MoeConfig(
        vocab_size=VOCABULARY,
        hidden_size=32,
        intermediate_size=64,
        moe_intermediate_size=16,
        shared_expert_intermediate_size=48,
        num_experts=8,
        num_experts_per_tok=2,
        mlp_only_layers=[0],
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        use_cache=False,
        attn_implementation="eager",
        experts_implementation="eager",
    )
    return transformers.Qwen2MoeForCausalLM(config)


def mamba() -> nn.Module:
    config = transformers.MambaConfig(
        vocab_size=VOCABULARY, hidden_size=32, state_size=8, num_hidden_layers=2, use_cache=False
    )
    return transformers.MambaForCausalLM(config)


def convnext() -> nn.Module:
    """Its convolutions are grouped, which the "split" option cannot do."""
    config = transformers.ConvNextConfig(
        patch_size=2,
        num_stages=2,
        hidden_sizes=[16, 24],
        depths=[1, 1],
        # With the default of 1e-6, the blocks would hardly take part in ten steps.
        layer_scale_init_value=0.5,
        num_labels=CLASSES,
    )
    return transformers.ConvNextForImageClassification(config)


def whisper() -> nn.Module:
    """The encoder's position embedding is frozen, so it has no gradient and no optimizer state."""
    config = transformers.WhisperConfig(
        vocab_size=VOCABULARY + 1,
        num_mel_bins=MEL_BINS,
        d_model=32,
        encoder_layers=1,
        encoder_attention_heads=4,
        encoder_ffn_dim=64,
        decoder_layers=1,
        decoder_attention_heads=4,
        decoder_ffn_dim=64,
        max_source_positions=8,
        max_target_positions=8,
        pad_token_id=PAD,
        bos_token_id=0,
        eos_token_id=0,
        decoder_start_token_id=0,
        begin_suppress_tokens=None,
        use_cache=False,
        attn_implementation="eager",
    )
    return transformers.WhisperForConditionalGeneration(config)


def speech(generator: Generator) -> tuple[Tensor, ...]:
    """Each token sounds for two frames, so the decoder has a reason to attend to the encoder."""
    previous, spoken = tokens(generator)
    sounds = functional.one_hot(spoken % MEL_BINS, MEL_BINS).repeat_interleave(2, 1).mT.contiguous()
    return sounds + 0.3 * torch.randn(sounds.shape, generator=generator), previous, spoken


def transcription_loss(model: nn.Module, spectrogram: Tensor, previous: Tensor, spoken: Tensor) -> Tensor:
    logits = model(spectrogram, decoder_input_ids=previous).logits
    return functional.cross_entropy(logits.float().flatten(0, 1), spoken.flatten())


ARCHITECTURES = {
    "bert": Architecture(
        bert,
        masked_tokens,
        masked_loss,
        site="bert.encoder.layer.0.attention.output.dense",
        learning_rate=1e-3,
        max_norm=1.0,
        kernel=lambda model: model.set_attn_implementation("sdpa"),
        block="BertLayer",
        columns=["*.query", "*.key", "*.value", "*.intermediate.dense"],
        rows=["*.output.dense"],
        pairs={
            ": kernel fused": "decay_on_norms backward@4",
            ": fp16": "eps",
            "fp16: fp16 rescaled kernel": "clipped_before_unscaling@3",
            "bf16: bf16 kernel": "no_decay forward@5",
            ": tp": "beta2",
            "bf16: bf16 tp": "clip_norm@3",
            "fp16: fp16 ddp": "not_reduced",
            "unclipped: unclipped fsdp accumulate": "undivided@4",
        },
    ),
    "qwen_moe": Architecture(
        qwen_moe,
        tokens,
        cross_entropy,
        site="model.layers.1.mlp.shared_expert.down_proj",
        max_norm=0.5,
        kernel=lambda model: model.set_experts_implementation("batched_mm"),
        block="Qwen2MoeDecoderLayer",
        columns=["*.[qkv]_proj", "*.gate_proj", "*.up_proj"],
        rows=["*.o_proj", "*.down_proj"],
        pairs={
            ": kernel": "forward@3 adam_for_adamw",
            ": bf16": "learning_rate@5 beta2",
            "bf16weights: bf16weights kernel": "not_zeroed@6",
            ": tp": "left_out",
            "bf16: bf16 tp": "backward@4",
            ": bf16 fsdp": "not_clipped@4",
            "unclipped bf16: unclipped bf16 ddp": "summed",
            "ddp: fsdp": "schedule_ahead@6",
        },
    ),
    "mamba": Architecture(
        mamba,
        tokens,
        cross_entropy,
        site="backbone.layers.1.mixer.in_proj",
        learning_rate=3e-3,
        max_norm=0.5,
        block="MambaBlock",
        pairs={
            ": split foreach": "eps skipped@2",
            ": bf16": "decay_on_norms backward@3",
            ": fp16 fused": "clipped_before_unscaling",
            "bf16weights: bf16weights accumulate": "schedule_ahead",
            "bf16: bf16 split resume": "state_lost@5",
            ": ddp accumulate": "not_reduced@5",
            ": fsdp": "no_decay",
            "bf16 ddp: bf16 fsdp": "forward@2",
        },
    ),
    "convnext": Architecture(
        convnext,
        images,
        cross_entropy,
        site="convnext.encoder.stages.1.layers.0.dwconv",
        optimizer="SGD",
        learning_rate=0.05,
        max_norm=0.5,
        kernel=lambda model: model.to(memory_format=torch.channels_last),
        block="ConvNextLayer",
        columns=["*.pwconv1"],
        rows=["*.pwconv2"],
        pairs={
            ": kernel foreach": "decay_on_norms backward@7",
            ": bf16": "not_clipped@5 schedule_ahead@2",
            "bf16: fp16": "left_out",
            "unclipped fp16: unclipped fp16 rescaled accumulate": "undivided",
            ": tp": "clip_norm",
            "bf16: bf16 ddp": "not_reduced",
            "unclipped bf16: unclipped bf16 fsdp": "summed",
            ": accumulate resume": "state_lost@5",
        },
    ),
    "whisper": Architecture(
        whisper,
        speech,
        transcription_loss,
        site="model.decoder.layers.0.encoder_attn.v_proj",
        max_norm=0.5,
        kernel=lambda model: model.set_attn_implementation("sdpa"),
        block="WhisperDecoderLayer",
        pairs={
            ": kernel": "learning_rate@8",
            ": split accumulate": "not_zeroed@2",
            ": fp16 kernel": "adam_for_adamw skipped@5",
            "bf16: bf16 split foreach": "left_out eps",
            "bf16weights: bf16weights kernel resume": "state_lost@5",
            "unclipped: unclipped ddp": "summed",
            ": bf16 ddp": "not_reduced@7",
            "bf16weights: bf16weights fsdp": "learning_rate",
        },
    ),
}
