"""DINOv2 against a Flax rewrite. Both dump their modules' outputs with np.savez, in call order.

The port is channels-last, keeps an axis for the heads, and stores kernels as [in, out].
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from flax import linen, traverse_util
from safetensors.numpy import save_file
from study import Bug, hooked, keyed, pictures, save_first_outputs
from torch import Tensor
from transformers import AutoModel

LAYERS, WIDTH, HEADS, PATCH, GRID = 4, 384, 6, 14, 37


def cubic_weights(size: int) -> np.ndarray:
    """Resizes an axis of the position grid as torch does; jax.image has another cubic kernel."""
    centres = (np.arange(size) + 0.5) * GRID / size - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    d = np.abs(taps - centres[:, None])
    shares = np.where(d <= 1, 1.25 * d**3 - 2.25 * d**2 + 1, -0.75 * (d - 1) * (d - 2) ** 2)
    return np.einsum("ot,oti->oi", shares, np.eye(GRID)[taps.clip(0, GRID - 1)])


class Tokens(linen.Module):
    bug: str

    @linen.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        patches = linen.Conv(WIDTH, (PATCH, PATCH), PATCH, padding="VALID", name="patchify")(images)
        batch, rows, columns, _ = patches.shape
        cls = self.param("cls", linen.initializers.zeros, (1, 1, WIDTH))
        table = self.param("posemb", linen.initializers.zeros, (1 + GRID**2, WIDTH))
        grid = table[1:].reshape(GRID, GRID, WIDTH).astype(jnp.float32)
        if self.bug == "other_resize":
            grid = jax.image.resize(grid, (rows, columns, WIDTH), "bicubic")
        else:
            grid = jnp.einsum("ah,bw,hwc->abc", cubic_weights(rows), cubic_weights(columns), grid)
        x = (patches + grid.astype(patches.dtype)).reshape(batch, -1, WIDTH)
        return jnp.concatenate([jnp.tile(cls + table[0], (batch, 1, 1)), x], 1)


class Mlp(linen.Module):
    bug: str

    @linen.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = linen.gelu(linen.Dense(4 * WIDTH)(x), approximate=self.bug == "default_gelu")
        return linen.Dense(WIDTH)(x)


class Block(linen.Module):
    bug: str

    @linen.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        eps = 1e-5 if self.bug == "eps" else 1e-6
        y = linen.MultiHeadDotProductAttention(HEADS, name="mha")(linen.LayerNorm(eps)(x))
        x += y * self.param("gamma_0", linen.initializers.ones, (WIDTH,))
        y = Mlp(self.bug, name="ffn")(linen.LayerNorm(eps)(x))
        return x + y * self.param("gamma_1", linen.initializers.ones, (WIDTH,))


class Vit(linen.Module):
    bug: str

    @linen.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        x = Tokens(self.bug, name="tokens")(images)
        for index in range(LAYERS):
            x = Block(self.bug, name=f"block_{index}")(x)
        return linen.LayerNorm(1e-6, name="encoder_norm")(x)


def convert(state: dict[str, Tensor], bug: str, dtype: torch.dtype) -> dict[str, np.ndarray]:
    source = {name: value.numpy() for name, value in state.items()}
    patchify = "embeddings.patch_embeddings.projection"
    axes = (3, 2, 1, 0) if bug == "kernel_axes" else (2, 3, 1, 0)
    weights = {
        "tokens/cls": source["embeddings.cls_token"],
        "tokens/posemb": source["embeddings.position_embeddings"][0],
        "tokens/patchify/kernel": source[f"{patchify}.weight"].transpose(axes),
        "tokens/patchify/bias": source[f"{patchify}.bias"],
        "encoder_norm/scale": source["layernorm.weight"],
        "encoder_norm/bias": source["layernorm.bias"],
    }
    for index in range(LAYERS):
        new, old = f"block_{index}", f"encoder.layer.{index}"
        for half in (0, 1):
            scale = 2 - half if (bug, index) == ("swapped_scales", 1) else half + 1
            weights[f"{new}/gamma_{half}"] = source[f"{old}.layer_scale{scale}.lambda1"]
            weights[f"{new}/LayerNorm_{half}/scale"] = source[f"{old}.norm{half + 1}.weight"]
            weights[f"{new}/LayerNorm_{half}/bias"] = source[f"{old}.norm{half + 1}.bias"]
            weights[f"{new}/ffn/Dense_{half}/kernel"] = source[f"{old}.mlp.fc{half + 1}.weight"].T
            weights[f"{new}/ffn/Dense_{half}/bias"] = source[f"{old}.mlp.fc{half + 1}.bias"]
        for name in ("query", "key", "value"):
            linear = f"{old}.attention.{name[0]}_proj"
            weights[f"{new}/mha/{name}/kernel"] = source[f"{linear}.weight"].T.reshape(WIDTH, HEADS, -1)
            weights[f"{new}/mha/{name}/bias"] = source[f"{linear}.bias"].reshape(HEADS, -1)
        out = source[f"{old}.attention.o_proj.weight"]
        out = out if (bug, index) == ("no_transpose", 2) else out.T
        weights[f"{new}/mha/out/kernel"] = out.reshape(HEADS, -1, WIDTH)
        weights[f"{new}/mha/out/bias"] = source[f"{old}.attention.o_proj.bias"]
    return {name: np.ascontiguousarray(value, jax_dtype(dtype)) for name, value in weights.items()}


def jax_dtype(dtype: torch.dtype) -> np.dtype:
    return jnp.dtype(str(dtype).removeprefix("torch."))


class Dinov2:
    suffix = ".npz"
    bugs = (
        Bug("other_resize", keyed("embeddings", "embeddings.dropout")),
        Bug("default_gelu", keyed(*(f"encoder.layer.0.mlp{p}" for p in ("", ".activation_fn", ".fc2")))),
        Bug("eps", keyed("encoder.layer.0.norm1")),
        Bug(
            "kernel_axes",
            keyed("embeddings.patch_embeddings", "embeddings.patch_embeddings.projection"),
            weight=keyed("embeddings.patch_embeddings.projection.weight"),
        ),
        Bug(
            "no_transpose",
            keyed("encoder.layer.2.attention", "encoder.layer.2.attention.o_proj"),
            weight=r"layer\.2\.attention\.(o_proj|output\.dense)\.weight$",
        ),
        Bug(
            "swapped_scales",
            keyed("encoder.layer.1", "encoder.layer.1.layer_scale1", "encoder.layer.1.norm2"),
            bf16=True,
            weight=r"layer\.1\.layer_scale[12]\.lambda1$",
        ),
    )

    def __init__(self) -> None:
        self.reference = AutoModel.from_pretrained("facebook/dinov2-small", num_hidden_layers=LAYERS)
        self.images = pictures(98, 126)

    def golden(self, path: Path) -> Tensor:
        with hooked(self.reference) as outputs:
            final = self.reference(self.images).last_hidden_state
        save_first_outputs(path, outputs)
        return final

    def test(self, path: Path, bug: str, dtype: torch.dtype) -> Tensor:
        outputs: dict[str, np.ndarray] = {}

        def keep(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            output = method(*args, **kwargs)
            if context.method_name == "__call__" and context.module.path:
                outputs["/".join(context.module.path)] = np.asarray(output)
            return output

        weights = jax.tree.map(jnp.asarray, convert(self.reference.state_dict(), bug, dtype))
        images = jnp.asarray(self.images.permute(0, 2, 3, 1).numpy(), jax_dtype(dtype))
        with linen.intercept_methods(keep):
            final = Vit(bug).apply({"params": traverse_util.unflatten_dict(weights, "/")}, images)
        np.savez(path, **outputs)
        return torch.from_numpy(np.array(final, np.float32))

    def save_converted(self, file: Path, bug: str, dtype: torch.dtype) -> None:
        weights = convert(self.reference.state_dict(), bug, dtype)
        save_file({name.replace("/", "."): value for name, value in weights.items()}, file)
