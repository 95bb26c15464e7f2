"""Which module of a Hugging Face model each of llama.cpp's weights belongs to."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from probe_tui.parsers.ggml.package import gguf_package

EMBEDDING, HEAD = "token_embd", "output"
_LAYER = re.compile(r"(?<![^.])[0-9]{1,6}(?![^.])")
_EXPERT = re.compile(r"(?<=\.experts)\.([0-9]{1,6})(?=\.)")
_WRAPPER = re.compile(r"(?<![^.])(?:language_model|text_model|_orig_mod|module)\.")
# Enough for Llama and its many copies, where the package is not installed.
_COMMON = {
    "model.embed_tokens": EMBEDDING,
    "model.norm": "output_norm",
    "lm_head": HEAD,
    **{
        f"model.layers.{{bid}}.{module}": f"blk.{{bid}}.{weight}"
        for module, weight in (
            ("input_layernorm", "attn_norm"),
            ("post_attention_layernorm", "ffn_norm"),
            ("self_attn.o_proj", "attn_output"),
            *((f"self_attn.{part}_proj", f"attn_{part}") for part in "qkv"),
            *((f"mlp.{part}_proj", f"ffn_{part}") for part in ("gate", "up", "down")),
        )
    },
}


def weights_of(modules: Iterable[str], weights: Collection[str], architecture: str) -> dict[str, str]:
    """For each module that has one among `weights`, such as `blk.0.attn_q`. Names have no `.weight`."""
    table = _table(architecture)
    choices = {module: [name for name in _choices(module, table) if name in weights] for module in modules}
    # `post_attention_layernorm` is one norm in Llama and another in Gemma, where a third takes its place.
    certain = {names[0] for names in choices.values() if len(names) == 1}
    return {
        module: next((name for name in reversed(names) if name not in certain), names[-1])
        for module, names in choices.items()
        if names
    }


def expert_of(module: str) -> int | None:
    """The converter stacks the experts of a layer into one tensor."""
    return int(found[1]) if (found := _EXPERT.search(module)) else None


def _choices(module: str, table: dict[str, list[str]]) -> list[str]:
    path = _EXPERT.sub("", _WRAPPER.sub("", module))
    layer = _LAYER.search(path)
    template = _LAYER.sub("{bid}", path, 1)
    # The converter renames Mixtral's experts before it looks them up.
    mixtral = template.removeprefix("model.").replace("block_sparse_moe.", "feed_forward.")
    # A model without its head has no prefix.
    spellings = (template, f"model.{template}", f"transformer.{template}", mixtral)
    names = next((table[spelling] for spelling in spellings if spelling in table), [])
    return [name.replace("{bid}", layer[0] if layer else "") for name in names]


def _table(architecture: str) -> dict[str, list[str]]:
    """A log may not name its architecture, and a file's may be newer than the package. Then all count."""
    if (gguf := gguf_package()) is None:
        return {module: [weight] for module, weight in _COMMON.items()}
    known = {name: code for code, name in gguf.MODEL_ARCH_NAMES.items()}.get(architecture)
    used = {*gguf.MODEL_TENSORS.get(known, gguf.TENSOR_NAMES), gguf.MODEL_TENSOR.OUTPUT}  # it may be tied
    names = gguf.TensorNameMap
    listed = names.mappings_cfg | names.block_mappings_cfg | names.arch_block_mappings_cfg.get(known, {})
    table: defaultdict[str, list[str]] = defaultdict(list)
    for tensor, modules in listed.items():
        for module in modules if tensor in used else ():
            if (name := gguf.TENSOR_NAMES[tensor]) not in table[module]:
                table[module].append(name)
    return dict(table)
