"""A model's metadata as settings, each with the names under which `config.json` states it."""

from collections.abc import Mapping

from probe_tui.parsers.settings import Excerpted, Restated

ARCHITECTURE = "general.architecture"
_ROPE_BASE, _DEFAULT_ROPE_BASE = "rope.freq_base", "10000.0"
_EPSILON = ("rms_norm_eps", "layer_norm_eps", "layer_norm_epsilon", "norm_eps")
_ROPE_SECTIONS = ("rope_parameters.", "rope_parameters.full_attention.", "rope_scaling.")
_IN_CONFIG = {
    _ROPE_BASE: ("rope_theta", *(f"{section}rope_theta" for section in _ROPE_SECTIONS), "rotary_emb_base"),
    "rope.freq_base_swa": ("rope_local_base_freq", "rope_parameters.sliding_attention.rope_theta"),
    "rope.scaling.factor": tuple(f"{section}factor" for section in _ROPE_SECTIONS),
    "attention.layer_norm_rms_epsilon": _EPSILON,
    "attention.layer_norm_epsilon": _EPSILON,
    "attention.head_count": ("num_attention_heads", "n_head"),
    "attention.head_count_kv": ("num_key_value_heads",),
    "attention.sliding_window": ("sliding_window",),
    "attention.scale": ("attention_multiplier",),
    "block_count": ("num_hidden_layers", "n_layer"),
    "context_length": ("max_position_embeddings", "n_positions"),
    "embedding_length": ("hidden_size", "n_embd"),
    "embedding_scale": ("embedding_multiplier",),
    "residual_scale": ("residual_multiplier",),
    "expert_count": ("num_local_experts", "num_experts", "n_routed_experts"),
    "expert_used_count": ("num_experts_per_tok",),
    "attn_logit_softcapping": ("attn_logit_softcapping",),
    "final_logit_softcapping": ("final_logit_softcapping",),
}


def as_settings(metadata: Mapping[str, str]) -> dict[str, str]:
    """Those of the architecture come first, since they change what the model computes."""
    prefix = f"{metadata.get(ARCHITECTURE)}."
    stated = dict(metadata)
    if f"{prefix}attention.head_count" in stated:  # so that a base which the converter forgot shows
        stated.setdefault(prefix + _ROPE_BASE, _DEFAULT_ROPE_BASE)
    settings: dict[str, str] = {}
    for key in sorted(stated, key=lambda key: not key.startswith(prefix)):
        names = _IN_CONFIG.get(key.removeprefix(prefix), ())
        if key.endswith("sliding_window") and stated[key] == "0":  # where the config has null
            names = ()
        settings[key] = Restated(stated[key], (*(f"text_config.{name}" for name in names), *names))
    return settings


def as_excerpt(metadata: Mapping[str, str]) -> dict[str, str]:
    """For a log, which shows the metadata only with --verbose, and for saved logits, which have none."""
    return {"tool": Excerpted("llama.cpp"), **{key: str(text) for key, text in as_settings(metadata).items()}}
