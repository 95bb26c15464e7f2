"""A small Swin with random weights, against a Flax rewrite. Hooks and capture_intermediates, into np.savez.

The port keeps the grid of patches, has an axis for the windows, and fuses q, k and v.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import torch
from flax import linen, traverse_util
from study import Bug, hooked, keyed, pictures, save_first_outputs
from torch import Tensor, nn
from transformers import SwinConfig, SwinForImageClassification

DEPTHS, WIDTH, HEAD, CLASSES = (2, 4, 2), 48, 16, 100
SIDE, PATCH, WINDOW, EPS = 112, 4, 7, 1e-5


def to_windows(x: jax.Array) -> jax.Array:
    batch, side, _, width = x.shape
    tiles = x.reshape(batch, side // WINDOW, WINDOW, side // WINDOW, WINDOW, width)
    return tiles.swapaxes(2, 3).reshape(batch, -1, WINDOW**2, width)


def to_grid(x: jax.Array, side: int) -> jax.Array:
    tiles = x.reshape(len(x), side // WINDOW, side // WINDOW, WINDOW, WINDOW, -1)
    return tiles.swapaxes(2, 3).reshape(len(x), side, side, -1)


def seams(side: int, shift: int) -> jax.Array:
    """The pairs in each window that only the roll has made neighbours."""
    wrapped = jnp.arange(side) >= side - shift
    region = to_windows((2 * wrapped[:, None] + wrapped)[None, :, :, None])[0]
    return (region != region.swapaxes(1, 2))[:, None]


class WindowAttention(linen.Module):
    bug: str

    @linen.compact
    def __call__(self, x: jax.Array, hidden: jax.Array | None) -> jax.Array:
        width, span = x.shape[-1], 2 * WINDOW - 1
        qkv = linen.Dense(3 * width, name="qkv")(x)
        q, k, v = jnp.split(qkv.reshape(*x.shape[:-1], -1, HEAD), 3, -2)
        table = self.param("rel_bias", linen.initializers.zeros, (width // HEAD, span, span))
        rows, columns = (a[:, None] - a + WINDOW - 1 for a in np.divmod(np.arange(WINDOW**2), WINDOW))
        bias = table[:, columns, rows] if self.bug == "xy_offsets" else table[:, rows, columns]
        scores = jnp.einsum("bwqhd,bwkhd->bwhqk", q, k).astype(jnp.float32) * HEAD**-0.5 + bias
        if hidden is not None:
            scores = jnp.where(hidden, -1e9, scores)
        context = jnp.einsum("bwhqk,bwkhd->bwqhd", linen.softmax(scores).astype(x.dtype), v)
        return linen.Dense(width, name="proj")(context.reshape(x.shape))


class Block(linen.Module):
    shift: int
    bug: str

    @linen.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        _, side, _, width = x.shape
        y = jnp.roll(linen.LayerNorm(EPS, name="ln1")(x), -self.shift, (1, 2))
        hidden = seams(side, self.shift) if self.shift and self.bug != "no_shift_mask" else None
        y = to_grid(WindowAttention(self.bug, name="wmsa")(to_windows(y), hidden), side)
        # With an odd window, -WINDOW // 2 is not -(WINDOW // 2).
        back = -(-WINDOW // 2) if self.shift and self.bug == "uneven_roll" else self.shift
        x += jnp.roll(y, back, (1, 2))
        y = linen.Dense(4 * width, name="expand")(linen.LayerNorm(EPS, name="ln2")(x))
        return x + linen.Dense(width, name="contract")(linen.gelu(y, approximate=False))


class Merge(linen.Module):
    bug: str

    @linen.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        batch, side, _, width = x.shape
        # The checkpoint lists the four neighbours column by column.
        axes = (0, 1, 3, 2, 4, 5) if self.bug == "merge_order" else (0, 1, 3, 4, 2, 5)
        x = x.reshape(batch, side // 2, 2, side // 2, 2, width).transpose(axes)
        x = linen.LayerNorm(EPS, name="ln")(x.reshape(batch, side // 2, side // 2, -1))
        return linen.Dense(2 * width, use_bias=False, name="proj")(x)


class Classifier(linen.Module):
    bug: str

    @linen.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        x = linen.Conv(WIDTH, (PATCH, PATCH), PATCH, padding="VALID", name="stem")(images)
        x = linen.LayerNorm(EPS, name="stem_ln")(x)
        for stage, depth in enumerate(DEPTHS):
            if stage:
                x = Merge(self.bug, name=f"merge{stage}")(x)
            shifts = x.shape[1] > WINDOW or self.bug == "shifted_last_stage"
            for index in range(depth):
                x = Block(WINDOW // 2 if shifts and index % 2 else 0, self.bug, name=f"s{stage}b{index}")(x)
        return linen.Dense(CLASSES, name="head")(linen.LayerNorm(EPS, name="head_ln")(x).mean((1, 2)))


def convert(state: dict[str, Tensor], bug: str) -> dict[str, np.ndarray]:
    source = {name.removeprefix("swin."): value.numpy() for name, value in state.items()}
    weights = {}
    parts = {
        "stem": ["embeddings.patch_embeddings.projection"],
        "stem_ln": ["embeddings.norm"],
        "head_ln": ["layernorm"],
        "head": ["classifier"],
    }
    for stage, depth in enumerate(DEPTHS):
        if stage:
            parts[f"merge{stage}/ln"] = [f"encoder.layers.{stage - 1}.downsample.norm"]
            parts[f"merge{stage}/proj"] = [f"encoder.layers.{stage - 1}.downsample.reduction"]
        for index in range(depth):
            new, old = f"s{stage}b{index}", f"encoder.layers.{stage}.blocks.{index}"
            parts[f"{new}/ln1"] = [f"{old}.layernorm_before"]
            parts[f"{new}/wmsa/qkv"] = [f"{old}.attention.{name}_proj" for name in "qkv"]
            parts[f"{new}/wmsa/proj"] = [f"{old}.attention.o_proj"]
            parts[f"{new}/ln2"] = [f"{old}.layernorm_after"]
            parts[f"{new}/expand"] = [f"{old}.mlp.fc1"]
            parts[f"{new}/contract"] = [f"{old}.mlp.fc2"]
            table = source[f"{old}.attention.relative_position_bias.relative_position_bias_table"]
            weights[f"{new}/wmsa/rel_bias"] = table.T.reshape(-1, 2 * WINDOW - 1, 2 * WINDOW - 1)
    if bug == "neighbours_weight":
        parts["s1b2/contract"] = parts["s1b1/contract"]
    for new, olds in parts.items():
        weight = np.concatenate([source[f"{old}.weight"] for old in olds])
        kind = "scale" if weight.ndim == 1 else "kernel"
        weights[f"{new}/{kind}"] = weight.transpose(2, 3, 1, 0) if weight.ndim == 4 else weight.T
        if f"{olds[0]}.bias" in source:
            weights[f"{new}/bias"] = np.concatenate([source[f"{old}.bias"] for old in olds])
    return weights


def within(module: str, *parts: str) -> str:
    return keyed(*(f"swin.encoder.layers.{module}{part}" for part in parts))


class Swin:
    suffix = ".npz"
    bugs = (
        Bug("xy_offsets", within("0.blocks.0.attention", "", ".relative_position_bias", ".o_proj")),
        Bug("no_shift_mask", within("0.blocks.1.attention", "", ".o_proj")),
        Bug("uneven_roll", within("0.blocks.1", "", ".drop_path", ".layernorm_after")),
        Bug("merge_order", within("0.downsample", "", ".norm"), bf16=True),
        Bug("neighbours_weight", within("1.blocks.2.mlp", "", ".fc2")),
        Bug(
            "shifted_last_stage",
            within("2.blocks.1", "", ".attention", *(f".attention.{name}_proj" for name in "qkv")),
        ),
    )

    def __init__(self) -> None:
        torch.manual_seed(0)
        config = SwinConfig(
            image_size=SIDE,
            patch_size=PATCH,
            embed_dim=WIDTH,
            depths=list(DEPTHS),
            num_heads=[WIDTH * 2**stage // HEAD for stage in range(len(DEPTHS))],
            window_size=WINDOW,
            num_labels=CLASSES,
            initializer_range=0.07,
        )
        self.reference = SwinForImageClassification(config).eval()
        # Fresh norms, biases and tables are constant; trained ones are not.
        for name, weight in self.reference.named_parameters():
            if name.endswith("table"):
                nn.init.normal_(weight, 0.0, 0.7)
            elif name.endswith("bias"):
                nn.init.normal_(weight, 0.0, 0.1)
            elif "norm" in name:
                nn.init.normal_(weight, 1.0, 0.2)
        self.images = pictures(SIDE, SIDE)

    def golden(self, path: Path) -> Tensor:
        with hooked(self.reference) as outputs:
            logits = self.reference(self.images).logits
        save_first_outputs(path, outputs)
        return logits

    def test(self, path: Path, bug: str, dtype: torch.dtype) -> Tensor:
        precision = jnp.bfloat16 if dtype == torch.bfloat16 else jnp.float32
        weights = {n: jnp.asarray(w, precision) for n, w in convert(self.reference.state_dict(), bug).items()}
        images = jnp.asarray(self.images.permute(0, 2, 3, 1).numpy(), precision)
        logits, state = Classifier(bug).apply(
            {"params": traverse_util.unflatten_dict(weights, "/")}, images, capture_intermediates=True
        )
        calls = traverse_util.flatten_dict(state["intermediates"], sep="/")
        np.savez(path, **{name: np.asarray(outputs[0]) for name, outputs in calls.items()})
        return torch.from_numpy(np.array(logits, np.float32))
