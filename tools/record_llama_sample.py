"""Records sample_dumps/llama again: `python tools/record_llama_sample.py`. It needs transformers."""

import shutil
from pathlib import Path
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface, LlamaConfig, LlamaForCausalLM
from transformers.masking_utils import eager_mask
from transformers.models.llama.modeling_llama import eager_attention_forward

import probe_tui

FOLDER = Path(__file__).parents[1] / "sample_dumps" / "llama"
LAYER, HEAD, TOKEN = 2, 5, 17


def attention(module: Any, query: Any, key: Any, value: Any, mask: Any, **rest: Any) -> tuple[Any, None]:
    """Like a fused kernel, it keeps its attention weights to itself."""
    bug = module.config.bug if module.layer_idx == LAYER else ""
    if bug == "head":  # one head reads its neighbour's values
        value = value.clone()
        value[:, HEAD] = value[:, HEAD - 1]
    if bug == "token":  # the second chunk of a prefill does not see the first
        mask = mask.clone()
        mask[..., TOKEN:, :TOKEN] = torch.finfo(mask.dtype).min
    return eager_attention_forward(module, query, key, value, mask, **rest)[0], None


def record(name: str, dtype: torch.dtype, bug: str) -> None:
    torch.manual_seed(0)
    sizes = {"vocab_size": 96, "hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 8}
    config = LlamaConfig(
        **sizes, num_hidden_layers=4, initializer_range=0.08, attn_implementation="sample", use_cache=False
    )
    config.bug = bug
    model = LlamaForCausalLM(config).to(dtype).eval()
    tokens = torch.randint(0, 96, (1, 32))
    shutil.rmtree(FOLDER / name, ignore_errors=True)
    with torch.no_grad(), probe_tui.record(model, FOLDER / name):
        model(tokens)


if __name__ == "__main__":
    AttentionInterface.register("sample", attention)
    AttentionMaskInterface.register("sample", eager_mask)
    record("golden", torch.float32, "")
    record("test", torch.bfloat16, "token")
    record("test_head", torch.bfloat16, "head")
