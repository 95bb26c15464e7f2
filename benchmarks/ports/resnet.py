"""ResNet-50 against a deployment graph. Hooks on both dump with np.savez, as float32 whatever the precision.

The port is channels-last. Each of its convolutions takes in the batch norm, the residual and the ReLU.
"""

from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
from study import Bug, hooked, keyed, pictures
from torch import Tensor, nn
from torch.nn import functional
from transformers import ResNetForImageClassification

DEPTHS = (3, 4, 6, 3)
STEM = "resnet.embedder.embedder"
STAGES = "resnet.encoder.stages"


class FusedConv(nn.Module):
    def __init__(self, source: dict[str, Tensor], name: str, bug: str, stride: int = 1, relu: bool = True):
        super().__init__()
        gain, shift, mean, variance = (
            source[f"{name}.normalization.{part}"]
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        gain = gain * torch.rsqrt(variance + (1e-3 if bug == "fold_eps" else 1e-5))
        if (bug, name) != ("unfolded_mean", f"{STAGES}.1.layers.2.layer.1"):
            shift = shift - mean * gain
        self.weight = nn.Parameter(source[f"{name}.convolution.weight"] * gain[:, None, None, None])
        self.bias = nn.Parameter(shift)
        self.stride, self.relu = stride, relu

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        padding = self.weight.shape[-1] // 2
        x = functional.conv2d(x.movedim(3, 1), self.weight, self.bias, self.stride, padding).movedim(1, 3)
        x = x if residual is None else x + residual
        return x.relu() if self.relu else x


class MaxPool(nn.MaxPool2d):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.movedim(3, 1)).movedim(1, 3)


class MeanPool(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean((1, 2))


class Bottleneck(nn.Module):
    def __init__(self, source: dict[str, Tensor], stage: int, index: int, bug: str) -> None:
        super().__init__()
        name = f"{STAGES}.{stage}.layers.{index}"
        stride = 2 if stage and not index else 1
        first, second = (stride, 1) if bug == "early_stride" else (1, stride)
        self.reduce = FusedConv(source, f"{name}.layer.0", bug, first)
        self.spatial = FusedConv(source, f"{name}.layer.1", bug, second)
        self.expand = FusedConv(source, f"{name}.layer.2", bug)
        relu = bug == "shortcut_relu"
        self.project = None if index else FusedConv(source, f"{name}.shortcut", bug, stride, relu)
        self.adds = (bug, stage, index) != ("no_residual", 2, 3)

    def forward(self, x: Tensor) -> Tensor:
        residual = x if self.project is None else self.project(x)
        return self.expand(self.spatial(self.reduce(x)), residual if self.adds else None)


def build(source: dict[str, Tensor], bug: str) -> nn.Sequential:
    graph: dict[str, nn.Module] = {
        "stem": FusedConv(source, STEM, bug, stride=2),
        "pool1": MaxPool(3, 2, ceil_mode=True) if bug == "ceil_pool" else MaxPool(3, 2, 1),
    }
    for stage, depth in enumerate(DEPTHS):
        for index in range(depth):
            graph[f"res{stage + 2}{'abcdef'[index]}"] = Bottleneck(source, stage, index, bug)
    graph["pool5"], graph["fc"] = MeanPool(), nn.Linear(2048, 1000)
    graph["fc"].load_state_dict({kind: source[f"classifier.1.{kind}"] for kind in ("weight", "bias")})
    return nn.Sequential(OrderedDict(graph))


def run(model: nn.Module, images: Tensor, path: Path) -> dict[str, Tensor]:
    with hooked(model) as outputs:
        model(images)
    np.savez(path, **{name: value.float().contiguous().numpy() for name, value in outputs.items()})
    return outputs


def unit(name: str) -> str:
    """The port has one tensor for a convolution, its norm and its activation."""
    return keyed(name, *(f"{name}.{part}" for part in ("convolution", "normalization", "activation")))


class ResNet:
    suffix = ".npz"
    bugs = (
        Bug("fold_eps", unit(STEM)),
        Bug("ceil_pool", keyed("resnet.embedder", "resnet.embedder.pooler")),
        Bug(
            "early_stride", unit(f"{STAGES}.1.layers.0.layer.0") + "|" + unit(f"{STAGES}.1.layers.0.layer.1")
        ),
        Bug("unfolded_mean", unit(f"{STAGES}.1.layers.2.layer.1")),
        Bug("shortcut_relu", unit(f"{STAGES}.0.layers.0.shortcut"), bf16=True),
        Bug("no_residual", keyed(f"{STAGES}.2.layers.3", f"{STAGES}.2.layers.3.activation")),
    )

    def __init__(self) -> None:
        self.reference = ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
        self.images = pictures(96, 96)

    def golden(self, path: Path) -> Tensor:
        return run(self.reference, self.images, path)["classifier"]

    def test(self, path: Path, bug: str, dtype: torch.dtype) -> Tensor:
        model = build(self.reference.state_dict(), bug).to(dtype).eval()
        return run(model, self.images.movedim(1, 3).contiguous().to(dtype), path)["fc"]
