"""Writes small GGUF files, and the checkpoints that they would have come from."""

import json
import struct

import numpy as np

F32, F16, Q4_0, Q8_0, Q4_K = 0, 1, 2, 8, 12
HEADS, KV_HEADS, WIDTH = 4, 2, 32
LLAMA = {
    "model.embed_tokens": ("token_embd", (40, WIDTH)),
    "model.layers.0.input_layernorm": ("blk.0.attn_norm", (WIDTH,)),
    "model.layers.0.self_attn.q_proj": ("blk.0.attn_q", (WIDTH, WIDTH)),
    "model.layers.0.self_attn.k_proj": ("blk.0.attn_k", (WIDTH // 2, WIDTH)),
    "model.layers.0.mlp.up_proj": ("blk.0.ffn_up", (64, WIDTH)),
    "lm_head": ("output", (40, WIDTH)),
}


def _text(text):
    return struct.pack("<Q", len(text.encode())) + text.encode()


def _value(value):
    """Its type and its bytes."""
    if isinstance(value, list):
        items = list(map(_value, value))
        return 9, struct.pack("<IQ", items[0][0], len(items)) + b"".join(data for _, data in items)
    if isinstance(value, str):
        return 8, _text(value)
    return (6, struct.pack("<f", value)) if isinstance(value, float) else (4, struct.pack("<I", value))


def write_gguf(path, tensors, metadata):
    """A tensor is an array, or its type, its shape and its bytes."""
    header, data = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata)), b""
    for key, value in metadata.items():
        kind, content = _value(value)
        header += _text(key) + struct.pack("<I", kind) + content
    for name, tensor in tensors.items():
        if isinstance(tensor, np.ndarray):
            tensor = F16 if tensor.dtype == np.float16 else F32, tensor.shape, tensor.tobytes()
        kind, shape, content = tensor
        header += _text(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], kind, len(data))
        data += content + bytes(-len(content) % 32)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(header + bytes(-len(header) % 32) + data)
    return path


def write_checkpoint(folder, weights, **config):
    folder.mkdir()
    np.savez(folder / "model.npz", **weights)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def interleaved(weight, heads):
    halves = weight.reshape(heads, 2, -1, *weight.shape[1:])
    return np.stack([halves[:, 0], halves[:, 1]], axis=2).reshape(weight.shape)


def llama():
    """The checkpoint's weights, the file's tensors, and its metadata."""
    rng = np.random.default_rng(0)
    weights = {f"{name}.weight": rng.standard_normal(shape, np.float32) for name, (_, shape) in LLAMA.items()}
    tensors = {f"{ours}.weight": weights[f"{name}.weight"] for name, (ours, _) in LLAMA.items()}
    for name, heads in (("blk.0.attn_q.weight", HEADS), ("blk.0.attn_k.weight", KV_HEADS)):
        tensors[name] = interleaved(tensors[name], heads)
    metadata = {
        "general.architecture": "llama",
        "llama.attention.head_count": HEADS,
        "llama.attention.head_count_kv": KV_HEADS,
        "llama.rope.freq_base": 1e6,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "tokenizer.ggml.tokens": [f"t{n}" for n in range(40)],
    }
    return weights, tensors, metadata
